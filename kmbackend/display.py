"""Tables and figures as a notebook shows them."""

import base64
import io
import warnings
from functools import partial
from typing import Any, TypeVar

F = TypeVar("F")
DPI = 90
MAX_ROWS = 60


def showable(figure: F) -> F:
    """The figure, as a picture in a notebook. Matplotlib arranges that only once pyplot has been used."""
    figure._repr_png_ = partial(png_of, figure)  # type: ignore[attr-defined]
    return figure


def html_of(*parts: Any) -> str:
    """Markup, DataFrames and figures, one below the other. The classes keep dollar signs from becoming formulas."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_markup, parts))}</div>'


def _markup(part: Any) -> str:
    if isinstance(part, str):
        return part
    if hasattr(part, "to_html"):
        return str(part.to_html(max_rows=MAX_ROWS, na_rep="-", border=0))
    picture = base64.b64encode(png_of(part)).decode()
    return f'<p><img alt="A figure" style="max-width:100%" src="data:image/png;base64,{picture}"></p>'


def png_of(figure: Any, dpi: int = DPI) -> bytes:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # in users' text
        figure.savefig(stream, format="png", dpi=dpi, facecolor="white")
    return stream.getvalue()
