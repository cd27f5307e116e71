"""The HTML page of `digline history`."""

from digline.history import output
from digline.history.entries import History
from digline.report.charts import build_trend
from digline.report.html import render_page


def render_history(history: History) -> str:
    """Renders the page of `digline history`."""
    styles = ("page.css", "rows.css", "figures.css", "history.css")
    values = {"history": history, "words": output, "build_trend": build_trend}
    return render_page("history.html", styles, ("main.js",), **values)
