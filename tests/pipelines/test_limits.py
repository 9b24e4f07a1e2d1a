"""A document that asks for too much fails alone."""

import pytest
from pipelines.support import Server, run

from tidemill.painless import compile_script
from tidemill.painless import watchdog as limits
from tidemill.painless.errors import ElasticError, IllegalArgumentError, LimitError, ScriptError
from tidemill.pipelines import Document

HOPELESS = {"v": "a" * 60 + "!"}
CATASTROPHIC = "^(a|aa)+$"
SPIN = "void spin() { for (int i = 0; i < 999999; i++) {} } while (true) { spin() }"


@pytest.fixture
def enforced(monkeypatch):
    monkeypatch.setattr(limits, "MAX_REGEX_SECONDS", 0.1)
    with limits.watchdog.enforcing():
        yield


@pytest.mark.parametrize(
    "processor",
    [
        {"grok": {"field": "v", "patterns": [CATASTROPHIC]}},
        {"gsub": {"field": "v", "pattern": CATASTROPHIC, "replacement": ""}},
        {"split": {"field": "v", "separator": CATASTROPHIC}},
        {"drop": {"if": f"ctx.v ==~ /{CATASTROPHIC}/"}},
        {"script": f"try {{ /{CATASTROPHIC}/.matcher(ctx.v).find() }} catch (Exception e) {{ }}"},
    ],
)
def test_a_catastrophic_regex_fails_only_its_document(enforced, processor):
    pipeline = Server().put("p", processor)
    with pytest.raises(ElasticError, match="regular expression matching was interrupted"):
        pipeline.run(Document(dict(HOPELESS), {}))
    pipeline.run(Document({"v": "aa"}, {}))
    assert pipeline.take_stats().total.failed == 1


def test_handlers_see_a_timeout_but_cannot_prolong_it(enforced):
    grok = {"grok": {"field": "v", "patterns": [CATASTROPHIC], "ignore_failure": True}}
    assert run([grok, {"set": {"field": "v", "value": "went on"}}], HOPELESS) == {"v": "went on"}
    with pytest.raises(LimitError):
        run([grok, grok], HOPELESS, on_failure=[grok])


def test_a_script_cannot_run_for_ever(enforced, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_SECONDS", 0.1)
    with pytest.raises(ScriptError, match="interrupted"):
        compile_script(SPIN).update({}, {})


def test_a_script_cannot_fill_the_memory(enforced, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMORY_GROWTH_MB", 20)
    with pytest.raises(ScriptError, match="memory"):
        run({"script": "def l = []; for (int i = 0; i < 99999; i++) { l.add('x'.repeat(5000) + i) }"})


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("try { while (true) {} } catch (Exception e) {}", "loops may run"),
        ("int f(int n) { f(n + 1) } f(0)", "nest too deeply"),
        ("def s = 'x'; while (true) { s += s }", "string would be longer"),
        ("'x'.repeat(99999).replace('x', 'y'.repeat(99999))", "string would be longer"),
        ("/x/.matcher('x'.repeat(99999)).replaceAll('y'.repeat(99999))", "string would be longer"),
        ("def l = [1]; while (true) { l.addAll(l) }", "collection would have"),
        ("new int[99999][99999]", "collection would have"),
    ],
)
def test_limits_that_need_no_timer(source, problem):
    with pytest.raises(ScriptError, match=problem):
        run({"script": source})


def test_a_document_cannot_contain_itself():
    with pytest.raises(IllegalArgumentError, match="contains itself"):
        run({"script": "ctx.me = [ctx]"})
