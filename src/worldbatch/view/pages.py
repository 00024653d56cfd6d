"""HTML from the Jinja templates in a package's folder `templates`."""

import jinja2

from worldbatch.util.text import printable

PAGE_SUFFIXES = (".html", ".htm")


def templates(package: str) -> jinja2.Environment:
    """Return a package's templates, in which every value stays text unless it is marked safe."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    return environment
