"""sftp://, against asyncssh's server on loopback."""

import shutil
import sys

import pytest

import converter
from tests.jobs.cluster.support import (
    converted,
    files_in,
    is_listening,
    isolated,
    reserved_port,
    running,
    wait_until,
)
from tests.support import ROOT

_SERVER = """
import asyncio, sys
import asyncssh

class Server(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, user, password):
        return password == "right"

async def serve(port, folder):
    await asyncssh.listen(
        "127.0.0.1", int(port), reuse_address=True, server_factory=Server, config=None,
        server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
        sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=folder),
    )
    await asyncio.Future()

asyncio.run(serve(*sys.argv[1:]))
"""


@pytest.mark.needs("paramiko", "asyncssh")
@isolated
def test_it_reads_and_writes_the_local_bytes_and_explains_a_refused_login(tmp_path):
    import fsspec

    fsspec.config.conf["sftp"] = {"look_for_keys": False, "allow_agent": False}
    served = tmp_path / "served"
    shapes = shutil.copytree(ROOT / "samples/data/shapes", served / "shapes")
    with reserved_port() as port, running(sys.executable, "-c", _SERVER, port, served):
        wait_until(lambda: is_listening(port), "the SFTP server")
        top, local = f"sftp://me:right@127.0.0.1:{port}", converted(shapes, tmp_path / "local", "d.rec")
        converter.convert(f"{top}/shapes", f"{top}/out/d.rec", quiet=True)
        assert files_in(served / "out") == local
        assert converter.verify(f"{top}/out/d.rec").ok
        with pytest.raises(converter.DataError, match=r"connect to sftp://127.0.0.1:\d+: Authentication"):
            converter.open(f"sftp://me:wrong@127.0.0.1:{port}/shapes")
