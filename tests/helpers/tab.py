"""The pages of Airflow's tab, without Airflow."""

import html
import re
from functools import partial

from shardline import api
from shardline.wording import COMMAND_LINE


def page(project, view="health", blocked=(), **query):
    tab = api.Tab("data_ingest", "data_ingest", "data_publish", COMMAND_LINE, blocked=blocked)
    return api.tab_page("data", project.location, api.PageRequest(view, **query), tab)


def text_of(markup):
    """What a reader sees, with each block on a line of its own."""
    body = re.sub(r"\s+", " ", re.sub(r"<title>.*?</title>", "", markup.partition("<body>")[2]))
    lines = re.sub(r"</t[dh]>", " | ", re.sub(r"</(p|li|h\d|div|tr|nav)>", "\n", body))
    stripped = map(partial(re.sub, r"<[^>]*>", ""), lines.splitlines())
    return "\n".join(filter(None, (" ".join(html.unescape(line).split()) for line in stripped)))


def text(project, view="health", **query):
    return text_of(page(project, view, **query))
