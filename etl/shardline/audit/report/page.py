"""Renders the report. Everything is escaped, and the page's policy allows no script and no request."""

import jinja2
from rich.filesize import decimal

from shardline.audit.report.content import ReportContent
from shardline.wording import counted, listed


def render_page(content: ReportContent) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shardline.audit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "percent": "{:.1%}".format,
        "size": decimal,
        "counted": counted,
        "listed": listed,
    }
    return environment.get_template("report.html").render(vars(content))
