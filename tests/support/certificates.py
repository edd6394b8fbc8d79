"""Self-signed certificates for loopback."""

import subprocess


def self_signed(folder, name="site", passphrase=None):
    """The paths of a certificate and its key."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    argv = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-subj", "/CN=localhost"]
    argv += ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    argv += ["-passout", f"pass:{passphrase}"] if passphrase else ["-nodes"]
    subprocess.run([*argv, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key
