import re
from pathlib import Path

from cluster import ROOT
from watching import CHART_FILES, promtool

CASES = Path(__file__).with_name("rules_test.yaml")


def test_each_alert_fires_when_it_should_and_only_then():
    promtool("check", "rules", "--lint-fatal", CHART_FILES / "rules.yaml")
    promtool("test", "rules", CASES)


def test_each_alert_has_a_case_and_is_in_the_manual():
    alerts = set(re.findall(r"- alert: (\w+)", (CHART_FILES / "rules.yaml").read_text()))
    assert alerts == set(re.findall(r"- alertname: (\w+)", CASES.read_text()))
    assert alerts == set(re.findall(r"`(Shoal\w+)`", (ROOT / "docs/metrics.md").read_text()))
