"""An MIT Kerberos realm on loopback."""

import os
import shutil
import subprocess

import pytest

from tools import eventually, free_port, listens

REALM = "TARN.TEST"


class Kdc:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.settings = folder / "krb5.conf"
        self.settings.write_text(f"""[libdefaults]
 default_realm = {REALM}
 dns_lookup_kdc = false
 dns_lookup_realm = false
 dns_canonicalize_hostname = false
 rdns = false
 qualify_shortname = ""
 udp_preference_limit = 1
[realms]
 {REALM} = {{
  kdc = 127.0.0.1:{self.port}
  kdc_listen = 127.0.0.1:{self.port}
  kdc_tcp_listen = 127.0.0.1:{self.port}
  database_name = {folder}/principals
  key_stash_file = {folder}/stash
 }}
""")
        self.variables = {"KRB5_CONFIG": str(self.settings), "KRB5RCACHEDIR": str(folder)}
        path = f"{os.environ['PATH']}:/usr/sbin"
        self.environment = self.variables | {"KRB5_KDC_PROFILE": str(self.settings), "PATH": path}
        if not shutil.which("krb5kdc", path=path):
            (pytest.fail if "CI" in os.environ else pytest.skip)("MIT Kerberos is not installed")
        self.run("kdb5_util", "create", "-s", "-P", "test")

    def run(self, *command, cache="cache"):
        environment = self.environment | {"KRB5CCNAME": str(self.folder / cache)}
        ran = subprocess.run(command, env=environment, cwd=self.folder, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def start(self):
        self.process = subprocess.Popen(["krb5kdc", "-n"], env=self.environment, stderr=subprocess.DEVNULL)
        eventually(lambda: listens(self.port))
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    def add(self, *principals, seconds=3600):
        for principal in principals:
            self.run("kadmin.local", "addprinc", "-randkey", "-maxlife", f"{seconds} seconds", principal)

    def keytab(self, name, *principals):
        """Gives the principals new keys, and replaces the file with one that has only those."""
        self.run("kadmin.local", "ktadd", "-k", "new.keytab", *principals)
        return (self.folder / "new.keytab").replace(self.folder / name)
