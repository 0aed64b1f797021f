"""The cards of a machine: how they stand, which run goes on which, and what it uses there."""
