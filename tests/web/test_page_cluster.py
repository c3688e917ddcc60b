"""The cluster's tab, against real workers."""

import contextlib
import re

import pytest
from browsing import MARKUP, PHONE, overflowing
from cluster import ONE_THREAD, Cluster, eventually, worker
from playwright.sync_api import expect

LAYERS, EXPERTS, TOP_K = 4, 16, 4
NAMES = ["a", "b", MARKUP, "x" * 120]


def row(page, name):
    return page.locator(".worker").filter(has=page.locator("b").get_by_text(name, exact=True))


def generate(cluster, tokens):
    cluster.post("/v1/completions", prompt="Hello", max_tokens=tokens, ignore_eos=True)


def await_ready(cluster):
    eventually(lambda: cluster.request("/readyz")[0] == 200)


@pytest.fixture(scope="module")
def split(moe_model, tmp_path_factory):
    """Two stages with a shard each, at two addresses."""
    flags = ("--stages", "2", "--expert-shards", "2", "--min-workers", "4", "--context", "1024")
    with contextlib.ExitStack() as stack:
        folder = tmp_path_factory.mktemp("split")
        cluster = stack.enter_context(Cluster(moe_model, folder, *flags, command="coordinator"))
        for i, name in enumerate(NAMES):
            address = f"127.0.0.{1 + i // 2}"
            stack.enter_context(worker(cluster.grpc, "--name", name, "--advertise", address))
        await_ready(cluster)
        yield cluster


def test_it_draws_what_the_status_says(page, split):
    page.goto(f"http://{split.http}/")
    expect(page.locator("#model-facts")).to_contain_text("4 layers · 4 of 16 experts a token")
    hosts = page.locator(".host")
    expect(hosts).to_have_count(2)
    expect(hosts.filter(has_text="Host 127.0.0.2").locator("b")).to_have_count(2)
    workers = split.status()["workers"]
    for one in workers:
        shown = row(page, one["name"])
        expect(shown.locator(".badge")).to_have_text("serving")
        expect(shown).to_contain_text(f"{one['experts']} experts")
        expect(shown.locator(".link bdi")).to_have_text([link["peer"] for link in one["links"]])
        memory = shown.locator(".memory-cell")
        expect(memory).to_contain_text("used of")
        planned = re.search(r"of ([\d.]+)\sMiB planned", memory.inner_text())
        assert float(planned[1]) == pytest.approx(one["total_bytes"] / 2**20, abs=0.5)
        if one["layers"]:
            track, span = (shown.locator(f".layers-cell {part}") for part in (".bar", ".own"))
            track, span = track.bounding_box(), span.bounding_box()
            drawn = [LAYERS * x / track["width"] for x in (span["x"] - track["x"], span["width"])]
            assert drawn == pytest.approx([one["first_layer"], one["layers"]], abs=0.05)
    expect(page.locator("#links .arc")).to_have_count(sum(len(one["links"]) for one in workers))
    assert page.locator("#made, main img[src=x]").count() == 0


def test_it_shows_where_the_time_goes_without_a_reload(page, split):
    page.goto(f"http://{split.http}/")
    expect(page.locator(".worker")).to_have_count(4)
    generate(split, 50)
    expect(page.locator("#bottleneck")).to_contain_text("of each token is spent")
    for one in split.status()["workers"]:
        times = row(page, one["name"]).locator(".time-cell")
        expect(times).to_contain_text(re.compile(r"\d+% experts"))
        if not one["layers"]:
            expect(times).not_to_contain_text("attention")
    for one in split.request("/web/cluster")[1]["workers"]:
        assert one["time"].pop("all") == pytest.approx(sum(one["time"].values()))


def test_the_heat_map_has_each_experts_holder_and_count(page, split):
    generate(split, 50)

    def reported():
        layers = split.request("/web/experts")[1]
        return all(sum(layer["counts"]) >= 50 * TOP_K for layer in layers) and layers

    layers = eventually(reported)
    page.goto(f"http://{split.http}/")
    expect(page.locator("#holders li")).to_have_count(4)
    assert [layer["layer"] for layer in layers] == list(range(LAYERS))
    canvas = page.locator("#heat")
    for layer in layers:
        held = {expert: one["worker"] for one in layer["holders"] for expert in one["experts"]}
        assert sorted(held) == list(range(EXPERTS))
        alphas = []
        for pick in (min, max):
            expert = pick(held, key=layer["counts"].__getitem__)
            x, y = (expert + 0.5) / EXPERTS, (layer["layer"] + 0.5) / LAYERS
            box = canvas.bounding_box()
            canvas.hover(position={"x": x * box["width"], "y": y * box["height"]})
            reading = page.locator("#heat-reading")
            expect(reading).to_contain_text(f"Layer {layer['layer']}, expert {expert} ")
            expect(reading).to_contain_text(f"held by {held[expert]}")
            *colour, alpha = canvas.evaluate(
                "(c, [x, y]) => [...c.getContext('2d')"
                ".getImageData(x * c.width, y * c.height, 1, 1).data]",
                [x, y],
            )
            dot = row(page, held[expert]).locator(".dot")
            own = re.findall(r"\d+", dot.evaluate("(dot) => getComputedStyle(dot).backgroundColor"))
            assert colour == pytest.approx([int(part) for part in own], abs=8)
            alphas.append(alpha)
        assert alphas[0] < alphas[1]


def test_the_heat_map_can_leave_out_what_came_before(page, moe_model, tmp_path):
    with Cluster(moe_model, tmp_path, *ONE_THREAD) as cluster:
        generate(cluster, 1)
        eventually(lambda: sum(cluster.request("/web/experts")[1][-1]["counts"]))
        page.goto(f"http://{cluster.http}/")
        legend = page.locator("#holders")
        expect(legend).to_contain_text("64 experts · 100% of choices")
        page.get_by_label("Period").select_option("recent")
        expect(legend).not_to_contain_text("choices")
        generate(cluster, 1)
        expect(legend).to_contain_text("100% of choices")


def test_it_fits_a_phone(page, split):
    page.set_viewport_size(PHONE)
    page.goto(f"http://{split.http}/")
    expect(page.locator("#holders li")).to_have_count(4)
    assert overflowing(page) == []


def test_replicas_each_have_their_holders(page, moe_model, tmp_path):
    with Cluster(moe_model, tmp_path, *ONE_THREAD, "--replicas", "2") as cluster:
        page.goto(f"http://{cluster.http}/")
        expect(page.locator(".worker .badge")).to_have_text(["serving"] * 2)
        for one in cluster.status()["workers"]:
            page.get_by_label("Replica", exact=True).select_option(str(one["replicas"][0]))
            expect(page.locator("#holders b")).to_have_text([one["name"]])


def test_it_follows_a_cluster_from_empty_through_a_failover(page, moe_model, tmp_path):
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster(moe_model, tmp_path, command="coordinator"))
        page.goto(f"http://{cluster.http}/")
        expect(page.locator("#health")).to_have_text("Not ready")
        expect(page.locator("#hosts")).to_contain_text("No worker has joined")

        first = stack.enter_context(worker(cluster.grpc, "--name", MARKUP))
        expect(page.locator("#health")).to_have_text("Ready")
        first.kill()
        expect(row(page, MARKUP).locator(".badge")).to_have_text("lost")
        expect(page.locator("#health")).to_have_text("Not ready")
        loss = page.locator("#events .fault").filter(has_text=f"{MARKUP} is lost")
        expect(loss).to_contain_text("its connection closed")

        stack.enter_context(worker(cluster.grpc, "--name", "second"))
        expect(page.locator("#events li").first).to_contain_text("Serving under plan")
        expect(page.locator("#holders b")).to_have_text(["second"])
        expect(page.locator("#fault-counts")).to_contain_text("1 failover")
        # The server keeps the events, so whoever looks later sees them too.
        page.reload()
        expect(loss).to_be_visible()
        assert page.locator("#made").count() == 0


def test_a_drain_is_no_fault(moe_model, tmp_path):
    flags = ("--stages", "2", "--min-workers", "3", "--context", "1024")
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster(moe_model, tmp_path, *flags, command="coordinator"))
        for name in "abc":
            stack.enter_context(worker(cluster.grpc, "--name", name))
        await_ready(cluster)
        name = next(one["name"] for one in cluster.status()["workers"] if one["state"] == "serving")
        assert cluster.shoal("drain", name).returncode == 0
        await_ready(cluster)
        events = cluster.request("/web/cluster")[1]["events"]
    assert "Serving pauses for a new plan" in [event["text"] for event in events]
    assert [event for event in events if event["fault"]] == []
