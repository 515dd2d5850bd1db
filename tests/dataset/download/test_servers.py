"""Servers that fail, that ask for patience, or that a table must not reach. All are ours, on loopback."""

import json
import os
import random
import socket
import ssl
import subprocess
import sys
import time
import tracemalloc
from email.utils import formatdate

import pytest

import converter
from converter.storage.web import addresses, client, manners
from tests.dataset.download.web import FETCH, PADDING, Web, write_table
from tests.support import run_cli


def fetch(tmp_path, urls, **options):
    """The report, the numbers of the stored images, and the reasons for the others by their rows."""
    table, dest = write_table(tmp_path / "a.csv", urls), tmp_path / "out.beton"
    report = converter.convert(table, dest, **FETCH | {"on_error": "skip", "overwrite": True} | options)
    lines = (tmp_path / "out.beton.rejects.jsonl").read_text().splitlines() if report.skipped else []
    reasons = {int(each["key"]): each["reason"] for each in map(json.loads, lines)}
    return report, [each["image"].shape[1] - 16 for each in converter.open(dest)], reasons


def test_bad_links_are_counted_by_cause(web, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "MOST_BYTES", 1 << 20)
    monkeypatch.setattr(client, "SILENT_SECONDS", 1)
    (tmp_path / "secret.jpg").write_bytes(b"\xff\xd8\xff")
    bad = {
        "dead_link": [
            *(web.url(0, "status", status) for status in (404, 403, 204)),
            *(web.url(0, how) for how in ("redirect", "cut", "garbage")),
            web.dead_url,
            web.url(0).replace("http:", "https:"),
        ],
        "not_an_image": [web.url(0, "page"), web.url(0, "status", 200)],
        "too_large": [web.url(0, "endless", 0), web.url(0, "gzip", 1 << 24)],
        "too_slow": [web.url(0, "silent"), web.url(0, "endless", 0.1)],
        "server_busy": [web.url(0, "status", each) for each in (500, "429,0", "503,86400")],
        "opted_out": [web.url(0, "robots", "noai")],
        "bad_url": [
            *("", "a.jpg", "http://", "http://[", "http://127.0.0.1:99999/"),
            (tmp_path / "secret.jpg").as_uri(),
            web.url(0, "redirect", (tmp_path / "secret.jpg").as_uri()),
            web.url(0).replace("http:", "ftp:"),
        ],
    }
    good = [
        web.url(1),
        web.url(0, "redirect", "/ok//2.jpg"),
        web.url(3, "cut_once"),
        web.url(4, "busy_once", 502),
        web.url(5, "robots", "otherbot: noindex"),
        web.url(6, "gzip", 0),
        f" {web.url(7)}?q=é b ",
    ]
    unusable = [web.url(0, "damaged"), web.url(0, "dark")]
    urls = [good[0], *(url for each in bad.values() for url in each), *unusable, *good[1:]]
    report, stored, reasons = fetch(tmp_path, urls)
    assert stored == list(range(1, 8))
    assert {kind: report.counts.get(kind) for kind in bad} == {kind: len(each) for kind, each in bad.items()}
    assert report.skipped == len(reasons) == len(urls) - len(good)
    assert f"{urls[1]} answers HTTP 404" in reasons[1] and "dead link: 8; not an image: 2" in str(report)
    with pytest.raises(converter.SampleError, match=r"sample '1'.*HTTP 404.*--on-error skip"):
        fetch(tmp_path, urls, on_error="stop")


@pytest.mark.parametrize(
    ("headers", "rule"),
    [
        (["NoIndex"], "noindex"),
        (["nofollow", "noarchive, noimageai"], "noimageai"),
        (["max-image-preview:large, noimageindex"], "noimageindex"),
        (["unavailable_after: Friday, 25 Jun 2010 15:00:00 PST, none"], "none"),
        (["otherbot: nofollow, converter: noai"], "noai"),
        (["otherbot: nofollow, noindex", "max-image-preview: none", "all"], None),
    ],
)
def test_opt_outs(headers, rule):
    assert manners.opt_out(headers) == rule


def test_retry_after_is_kept_by_the_whole_host(web, tmp_path):
    assert manners.retry_after(formatdate(time.time() + 60, usegmt=True)) == pytest.approx(60, abs=5)
    assert [manners.retry_after(each) for each in ("7", "soon", "", "-1", "nan")] == [7, *[None] * 4]
    web.delay = 0.05
    urls = [web.url(0, "busy_once", "429,1"), *map(web.url, range(1, 100))]
    assert fetch(tmp_path, urls)[1] == list(range(100))
    refused, again = (moment for _, path, moment, _ in web.log if "busy" in path)
    assert again - refused >= 1
    assert sum(moment < refused + 1 for _, _, moment, _ in web.log) < 50


def test_a_host_has_one_limit_for_all_workers(web, tmp_path, monkeypatch):
    monkeypatch.setattr(manners, "MOST_FOR_A_HOST", 12)
    web.delay = 0.05
    assert fetch(tmp_path, list(map(web.url, range(150))), workers=4)[1] == list(range(150))
    assert 4 < web.most_running <= 12


def test_requests_are_honest_and_carry_nothing_of_the_users(web, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Web() as proxy:
        for name, value in {"http_proxy": proxy.origin, "no_proxy": "", "NO_PROXY": ""}.items():
            monkeypatch.setenv(name, value)
        url = web.url(0, "redirect", "/ok/%3A%2f/1.jpg?s=a%2Fb").replace("127.0.0.1", "localhost")
        assert fetch(tmp_path, [url])[1] == [1] and not proxy.log
    assert web.log[1][1] == "/ok/%3A%2f/1.jpg?s=a%2Fb"
    for *_, headers in web.log:
        assert headers["User-Agent"].startswith(f"converter/{converter.__version__}")
        assert "Authorization" not in headers and "Cookie" not in headers


def test_which_addresses_are_public():
    """The function alone: nothing is connected to."""
    others = """127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 169.254.0.1 100.64.0.1 224.0.0.1
    255.255.255.255 ::1 :: fe80::1 fe80::1%eth0 fc00::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::127.0.0.1
    64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2130706433 0x7f.1 127.1 localhost"""
    assert list(filter(addresses.is_public, others.split())) == []
    assert all(map(addresses.is_public, ["11.0.0.1", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::11.0.0.1"]))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "0x7f.1", "[::ffff:127.0.0.1]"])
def test_loopback_is_refused_unless_allowed(web, tmp_path, host):
    table = write_table(tmp_path / "a.csv", [web.url(0).replace("127.0.0.1", host)])
    with pytest.raises(converter.DataError, match="only with --allow-private-urls"):
        converter.convert(table, tmp_path / "out.beton", download=True, on_error="skip")
    assert not web.log


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second address on loopback")
def test_a_redirect_or_a_look_up_cannot_lead_to_a_private_address(web, tmp_path, monkeypatch):
    """One of our two servers stands for the internet."""
    monkeypatch.setattr(addresses, "is_public", "127.0.0.1".__eq__)
    look_up, answers = socket.getaddrinfo, {"public.test": "127.0.0.1", "private.test": "127.0.0.2"}
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest: look_up(answers[host], *rest))
    with Web("127.0.0.2") as inside:
        named = inside.url(0).replace("127.0.0.2", "private.test")
        urls = [web.url(1).replace("127.0.0.1", "public.test"), inside.url(0), named]
        urls += [web.url(0, "redirect", url) for url in urls[1:]]
        report, stored, _ = fetch(tmp_path, urls, allow_private_urls=False)
        assert (stored, report.counts["private_address"], inside.log) == ([1], 4, [])


def test_https_needs_a_valid_certificate(web, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with Web(tls=context) as secure:
        assert "TLS certificate" in fetch(tmp_path, [web.url(0), secure.url(1)])[2][1]
        arguments = [tmp_path / "a.csv", tmp_path / "b.tar", "--download", "--allow-private-urls"]
        assert (
            "Wrote 2"
            in run_cli("convert", *arguments, env=os.environ | {"SSL_CERT_FILE": certificate}).stdout
        )


@pytest.mark.parametrize("lost", ["connections", "look-ups", "all at the start"])
def test_losing_the_network_stops_the_run_and_keeps_the_work(web, tmp_path, monkeypatch, lost):
    urls, look_up, is_back = (
        [web.url(n).replace("127.0.0.1", "a.test") for n in range(200)],
        socket.getaddrinfo,
        [],
    )

    def is_lost():
        return not is_back and len(web.log) >= (0 if lost == "all at the start" else 120)

    def name_server(host, *rest):
        if is_lost() and lost != "connections":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return look_up("127.0.0.1", *rest)

    monkeypatch.setattr(socket, "getaddrinfo", name_server)
    web.keeps_alive = False
    web.is_down = lambda request: lost == "connections" and is_lost()
    with pytest.raises(converter.DataError, match="no other server of the table answers") as caught:
        fetch(tmp_path, urls)
    assert not isinstance(caught.value, converter.SampleError) and not (tmp_path / "out.beton").exists()
    is_back.append(True)
    web.gets.clear()
    report, stored, _ = fetch(tmp_path, urls)
    assert stored == list(range(200)) and sum(web.gets.values()) == 200 - report.resumed
    assert (report.resumed > 50) == (lost != "all at the start")


def test_a_dead_host_is_no_lost_network(web, tmp_path):
    assert fetch(tmp_path, [web.dead_url] * 300 + [web.url(1)])[1] == [1]


def test_a_slow_server_holds_up_no_other_download_and_fills_no_memory(web, tmp_path):
    """The first image comes only once the last has been asked for."""
    urls = [web.url(n % 50, "padded", n) for n in range(600)]

    def hold(request):
        while request.path == "/padded/0/0.jpg" and len(web.log) < len(urls):
            time.sleep(0.01)

    web.is_down = hold
    data = converter.open(write_table(tmp_path / "a.csv", urls), **FETCH)
    tracemalloc.start()
    assert [each["image"].shape[1] - 16 for each in data] == [n % 50 for n in range(600)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600 * PADDING / 3 and max(web.gets.values()) == 1


def test_killed_at_random_moments_it_ends_with_the_same_bytes(web, tmp_path):
    chance = random.Random(0)
    ways = [("ok", "")] * 12 + [("status", 404), ("page", ""), ("robots", "noai"), ("damaged", "")]
    ways += [("cut_once", ""), ("busy_once", "503,0"), ("redirect", "/ok//5.jpg")]
    urls = [f"{web.url(n % 200, *chance.choice(ways))}?{n}" for n in range(1500)]
    urls[700:702] = web.dead_url, web.url(0, "cut")
    table = write_table(tmp_path / "a.csv", urls)
    options = ["--download", "--allow-private-urls", "--on-error", "skip", "--max-side", "64", "--json"]
    web.delay = 0.02
    whole = json.loads(run_cli("convert", table, tmp_path / "whole.beton", *options).stdout)
    web.gets.clear()
    for row in sorted(chance.sample(range(100, 1400), 5)):
        command = [sys.executable, "-m", "converter", "convert", table, tmp_path / "out.beton", *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while not web.gets[urls[row].removeprefix(web.origin)] and process.poll() is None:
                time.sleep(0.005)
            time.sleep(chance.random() / 10)
            process.kill()
        web.gets.clear()
    last = json.loads(run_cli("convert", table, tmp_path / "out.beton", *options, "--overwrite").stdout)
    for suffix in ("beton", "beton.rejects.jsonl"):
        assert (tmp_path / f"out.{suffix}").read_bytes() == (tmp_path / f"whole.{suffix}").read_bytes()
    first_fetched = min(int(path.partition("?")[2]) for path in +web.gets if "?" in path)
    assert 0 < last["resumed"] <= first_fetched and last["counts"] == whole["counts"]
