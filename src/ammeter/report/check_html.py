"""A verdict as a fragment of HTML for notebooks. It takes its colours from the page, light or dark."""

import re

from jinja2 import Environment
from markupsafe import Markup, escape

from ammeter.launch.sources import source_line
from ammeter.report import check_wording as wording
from ammeter.rules.findings import Verdict

_COLORS = {"error": "#d1242f", "warning": "#bf8700", "note": "#218bff"}
_TEMPLATE = """\
<div class="ammeter" style="text-align:left;max-width:60em;line-height:1.45">
{% for finding in verdict.findings %}
<div style="border-left:4px solid {{ colors[finding.severity] }};padding:.1em .9em;margin:.8em 0">
<div><b style="color:{{ colors[finding.severity] }}">{{ finding.severity }}</b> <b>{{ finding.rule }}</b>
<span style="opacity:.7">{{ wording.place(finding.file, finding.line) }}
{{ wording.ranks_phrase(finding.ranks) }}</span></div>
{% set code = source_line(finding.file, finding.line) %}
{% if code %}
<pre style="background:#8882;padding:.4em .6em;margin:.4em 0;white-space:pre-wrap">{{ code }}</pre>
{% endif %}
<div>{{ finding.message | prose }}</div>
{% for related in finding.related %}
<div><b>See</b> {{ wording.place(related.file, related.line) }}: {{ related.message | prose }}</div>
{% endfor %}
<div><b>Why:</b> {{ finding.why | prose }}</div>
<div><b>Fix:</b> {{ finding.fix | prose }}</div>
</div>
{% endfor %}
{% for failure in verdict.failures %}
<div style="color:{{ colors.error }}">ammeter failed: {{ failure }}</div>
{% endfor %}
<div><b>{{ wording.tally(verdict) }}.</b> Saw {{ wording.seen_phrase(verdict.seen) }}.</div>
{% if verdict.unexercised %}
<details><summary>{{ wording.plural(verdict.unexercised | length, "rule") }} had no chance to fire</summary>
<ul>
{% for lack, rules in wording.unexercised_groups(verdict).items() %}
<li>{{ lack }}: {{ rules | join(", ") }}</li>
{% endfor %}
</ul></details>
{% endif %}
</div>"""


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def verdict_html(verdict: Verdict) -> str:
    environment = Environment(autoescape=True, trim_blocks=True)
    environment.filters["prose"] = _prose
    template = environment.from_string(_TEMPLATE)
    return template.render(verdict=verdict, colors=_COLORS, wording=wording, source_line=source_line)
