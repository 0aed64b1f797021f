from typing import Annotated
import typer

JobsAddress = Annotated[str | None, typer.Option()]


def register(app):
    pass
