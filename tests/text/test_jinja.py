"""The template language, against Jinja as transformers sets it up."""

import json
import time

import pytest
from asking import Refused
from transformers.utils.chat_template_utils import render_jinja_template

VARIABLES = {
    "s": '  Héllo, 東京 it\'s\n\n<b>"x"</b>\xa0',
    "n": None,
    "xs": [3, 1, 2, 1],
    "words": ["b", "A", "a", "C"],
    "d": {"z": 1, "a": [1.0, 1e-7, 1e22, 2**64, -(2**70), True, None], "é": {}, "k": "\x01\x7f🚀\\", "e": []},
    "people": [
        {"name": "Bo", "age": 30, "home": {"city": "Oslo"}},
        {"name": "al", "age": 7},
        {"name": "Cy", "age": 30},
    ],
}
EXPRESSIONS = r"""
1 + 2 * 3 - -4, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 1.5 * 2, 7.5 // 2, 'ab' * 3, xs + [9], 1 ~ 'a' ~ none ~ u
1 < 2, 2 <= 2, 'a' > 'B', 3 >= 4, 1 == 1.0, true == 1, xs != [3], d == d, u == none, not 1 == 2, (1 == 1) != (2 == 3)
'東' in s, 'q' not in s, 2 in xs, 'z' in d, 1 in d, 'a' in u, '' in s
0 or 'x', 1 and [], n or u or 3, 1 if n else 2 if xs else 3, ('a' if n) ~ 'b', 0 and u.x
s[2], s[-1], s[3:11], s[::-1], s[8:2:-2], s[99:], s[:-99], s[1::3], xs[::-1], xs[1:], xs[-2:9], xs[3:1], xs[::-9], xs.0
d.z, d['é'], d.nothing is defined, xs[9] is defined, n.x is defined, s.x is defined, people[0].home.city
'a\n\t\\\'\x41\u00e9' "b", {'a': {'b': 1}}, [1, 'x',], dict(a=1), s, d, 1.50
s.strip(), s.lstrip(), s.rstrip(), s.strip(' H\xa0'), s.lstrip(none), s.upper(), s.lower(), 'éA'.capitalize()
s.split(), s.split(none, 1), s.split('l'), s.split('l', 1), ''.split('x'), ''.split(), s.split(sep='\n\n')
s.replace('l', 'LL'), s.replace('l', '', 1), s.startswith('  H'), s.endswith(('x', '\xa0')), '-'.join(words)
d.get('z'), d.get('y'), d.get('y', 5), d.keys() | list, d.values() | list | length, d.items() | map('first') | list
s | trim, n | trim, u | trim, s | length, d | count, u | length, xs | string, s | safe | length, 5 | string | upper
u | default('x'), n | default('x'), n | d('x', true), '' | default('x', boolean=true), u | default
d | tojson, d | tojson(indent=2), d | tojson(ensure_ascii=true), d | tojson(separators=(',', ':'), sort_keys=true)
s | tojson, xs | tojson(indent=0), [[], {}] | tojson(indent='\t'), s | replace('東', 'x') | capitalize
xs | join, xs | join(', '), people | join('/', attribute='name'), s | list | first, xs | last, [] | first is defined
xs | sort, words | sort, words | sort(reverse=true), words | sort(case_sensitive=true), people | sort(attribute='age')
xs | unique | list, words | unique | list, xs | min, words | max, xs | reverse | list, d | dictsort | tojson
xs | select('odd') | list, xs | reject('equalto', 1) | list, [0, 1, ''] | select | list, xs | select('>', 1) | list
people | selectattr('age', 'eq', 30) | list, people | rejectattr('home') | list, n | selectattr('a') | list
people | map(attribute='home', default=0) | list
people[:1] | map(attribute='home.city') | list, s | map('upper')|join
'12' | int, ' 1.9 ' | int, 'x' | int, 'x' | int(7), 2.7 | int, n | int, '1.5' | float, 2 | float, u | items | list
s | indent, s | indent(2, true), s | indent('>', blank=true), range(3) | list, range(5, 0, -2) | list
n is none, u is undefined, s is string, d is mapping, s is iterable, n is iterable, d is sequence, xs is not mapping
true is boolean, true is number, true is integer, 1.0 is float, 0 is false, false is false, 1 is true, 4 is even
6 is divisibleby 3, 1 is in xs, n is sameas none, 2 is gt(1), not s is defined, -xs[0] | string, strftime_now is defined
""".strip().splitlines()
STATEMENTS = [
    "a\n  {% if xs %}\n  b\n\t{% endif %}\n  {{ 1 }}\nc {% if xs %} d {% endif %} \n",
    "a \n {%- if xs -%} \n b \n {{- 1 -}} \n c {%+ endif +%}\n  {%+ if xs %}\r\nd\r{% endif %}\n\n",
    "  {# one #}\n a {#- two -#} b\n  {# {{ #} c { {{ '}}' }} {{ {'a': {'b': '%}'}} }} } "
    "{% set a = 1 %}  {% set a = 2 %}.",
    "{% for x in xs %}{% if x == 3 %}a{% elif x == 2 %}b{% elif n %}c{% else %}d{% endif %}{% endfor %}",
    "{% for x in xs if x < 3 %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last] }}"
    "{{ loop.length }}{{ loop.previtem }}{{ loop.nextitem }};{% endfor %}",
    "{% for x in u %}a{% else %}b{% endfor %}{% for k, v in d | items %}{{ k }}={{ v }}{% endfor %}"
    "{% for k in d %}{{ k }}"
    "{% endfor %}{% for (a, b) in [[1, 2]] %}{{ a + b }}{% endfor %}{% for c in 'é東' %}{{ c }}.{% endfor %}",
    "{% for x in xs %}{% for y in xs %}{% if y == 1 %}{% continue %}{% elif y == 2 %}{% break %}{% endif %}{{ y }}"
    "{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set t = 0 %}{% set ns = namespace(t=0) %}{% for x in xs %}{% set t = t + x %}{% set ns.t = ns.t + x %}{{ t }}"
    "{% endfor %}{{ t }} {{ ns.t }} {{ x }}{% if xs %}{% set y = 1 %}{% endif %}{{ y }}",
    "{% set a, b = 1, 2 %}{% set c %} {{ a }}{% set b = 9 %} {% endset %}[{{ c }}{{ b }}]",
    "{% set g = 'g' %}{% macro m(a, b=a + 1, c=none) %}{{ [a, b, c, g] }}{{ x }}{% endmacro %}"
    "{% for x in xs %}{{ m(x) }}{{ m(x, c=2) | length }}{% endfor %}",
    "{% macro down(k) %}{% if k %}{{ k }}{{ down(k - 1) }}{% endif %}{% endmacro %}{{ down(30) }}",
    "{% generation %}a{% endgeneration %}{% if n %}{{ never(1).called() }}{% endif %}",
]


def render(moat, template, variables=VARIABLES):
    return moat.ask(template=template, variables=json.dumps(variables))


@pytest.mark.parametrize("template", [f"{{{{ [{line}] }}}}" for line in EXPRESSIONS] + STATEMENTS)
def test_a_template_renders_as_in_transformers(moat, template):
    (expected,), _ = render_jinja_template([[]], chat_template=template, **VARIABLES)
    assert render(moat, template) == expected


def test_the_date_is_at_hand(moat):
    before = time.strftime("%d %b %Y")
    assert render(moat, "{{ strftime_now('%d %b %Y') }}") in (before, time.strftime("%d %b %Y"))


def repeatedly(step, start):
    return f"{{% set ns = namespace(v={start}) %}}{{% for i in range(300) %}}{{% set ns.v = {step} %}}{{% endfor %}}"


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("\n\n{{ raise_exception('Roles must ' ~ 'alternate') }}", "^line 3: Roles must alternate$"),
        ("{{ u.role }}", "an undefined value has no 'role'"),
        ("{{ 'a' + n }}", "none stands where a string is needed"),
        ("{{ 1 // 0 }}", "divided by zero"),
        ("{{ 9223372036854775807 + 1 }}", "too large"),
        ("{{ xs[::0] }}", "step of zero"),
        ("{{ xs.append(1) }}", "a list has no method 'append'"),
        ("{{ s | wordwrap }}", "the filter 'wordwrap' is not supported"),
        ("{{ d | dictsort(by='value') }}", "the argument 'by' is not supported"),
        ("{% set a, b = xs %}", "4 values cannot fill 2 names"),
        ("\n{% include 'x' %}", "line 2: the tag 'include'"),
        ("{% break %}", "the tag 'break' is out of place"),
        ("{% if s %}", "'endif' is needed"),
        ("{{ s s }}", "the end of the tag is needed before 's'"),
        ("{{ 'a }}", "a string is not closed"),
        ("{{ s", "a tag is not closed"),
        ("{# s", "a comment is not closed"),
        ("{{ '\\ud800' }}", "does not name a character"),
        pytest.param("{{ " + "(" * 9999 + " }}", "nested too deeply", id="parentheses"),
        pytest.param("{{ " + "not " * 9999 + " }}", "nested too deeply", id="negations"),
        pytest.param("{% if s %}" * 9999, "nested too deeply", id="blocks"),
        pytest.param("{{ s" + " + s" * 9999 + " }}", "too long", id="sum"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "macros are nested too deeply"),
        ("{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "too many steps"),
        ("{{ range(9999999999) | length }}", "too much text"),
        ("{{ s * 9999999999 }}", "too much text"),
        (repeatedly("ns.v + ns.v", "s"), "too much text"),
        (repeatedly("ns.v + ns.v", "xs"), "too much text"),
        (repeatedly("[ns.v]", "1"), "nested at most"),
        (repeatedly("[ns.v, ns.v] if i < 99 else ns.v == ns.v", "1"), "too many steps"),
        (repeatedly("ns", "1"), "a namespace cannot be kept"),
    ],
)
def test_a_faulty_or_endless_template_is_stopped_with_the_reason(moat, template, complaint):
    with pytest.raises(Refused, match=complaint):
        render(moat, template)
