"""Certificates for 127.0.0.1, and their authorities."""

import subprocess


def issue(folder, name, authority=None, host="IP:127.0.0.1"):
    """Writes NAME.crt and NAME.key."""
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}"
    command += f" -keyout {name}.key -out {name}.crt"
    if authority:
        command += f" -CA {authority}.crt -CAkey {authority}.key"
        command += f" -addext basicConstraints=CA:FALSE -addext subjectAltName={host}"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


def tls_flags(folder, name):
    return [f"--tls-cert={folder / name}.crt", f"--tls-key={folder / name}.key"]
