"""Where a URL from a stranger may lead."""

import errno
import socket
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Any
from urllib.parse import quote, urlsplit

from yarl import URL

REFUSED = errno.EDOM
"""The errno of a refused address, which no connection gives by itself."""
_INTERNET, _NAT64 = IPv6Network("2000::/3"), IPv6Network("64:ff9b::/96")


def web_url(text: str) -> URL:
    """Raises ValueError for all but http and https. Escapes stay as they are, since signatures cover them."""
    parts = urlsplit(text.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("only http and https are fetched")
    rest = parts.path + (f"?{parts.query}" if parts.query else "")
    origin = URL(f"{parts.scheme}://{parts.netloc}")
    return URL(str(origin) + quote(rest, "%/:=&?~+!$,;'@()*[]", errors="surrogateescape"), encoded=True)


def is_public(address: str) -> bool:
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, IPv6Address):
        inner = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        return is_public(str(inner)) if inner else ip in _INTERNET and ip.is_global and not ip.teredo
    return ip.is_global and not ip.is_multicast


def public_socket(address_info: tuple[Any, ...]) -> socket.socket:
    """Judges the very address that is connected to, so no redirect or name server can lead elsewhere."""
    family, kind, protocol, _, (address, *_) = address_info
    if not is_public(address):
        raise OSError(REFUSED, "the address is not public")
    return socket.socket(family, kind, protocol)
