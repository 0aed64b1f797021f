"""What each column of a table of runs is for: as the sweep declared, or else as the data show.

A frame's `attrs["sweeper"]` holds either `roles`, which are final, or these:

known: what the user or the tool that wrote the table said of some columns (see `guessing`).
guessed: the role of every column, as it was worked out and reported when the table was read.
rows: how many rows it had then, none of them a copy of another.
"""

# ruff: noqa: F401
from analysis.schema.columns import (
    PROVENANCE,
    Names,
    completed,
    count_groups,
    declaration,
    declare,
    find_column,
    find_columns,
    find_parameter,
    first_rows,
    floats,
    group_codes,
    has_phases,
    implied_by,
    in_spec_order,
    is_number,
    present_columns,
    split_names,
    varying,
)
from analysis.schema.roles import Schema
from analysis.schema.standard import standardize
