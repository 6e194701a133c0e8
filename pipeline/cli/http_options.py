"""The flags of the service's HTTP side. A command receives them as `http`."""

import os
import ssl

import click

from pipeline.cli.options import Address, bundle, listen_option, option
from pipeline.errors import UsageFailure
from pipeline.kafka.credentials import read_secret
from pipeline.kafka.errors import BadCredentials
from pipeline.web.app import HttpSettings

FILE = click.Path(exists=True, dir_okay=False)


def token(variable: str, path: str | None) -> str:
    """From the file, or else from the variable. Empty if there is neither."""
    if not path:
        return os.environ.get(variable, "").strip()
    try:
        return read_secret("token", "", path).strip()
    except BadCredentials as error:
        raise UsageFailure(error.args[0]) from None


def _settings(
    listen: Address,
    http_token_file: str | None,
    http_tls_cert_file: str | None,
    http_tls_key_file: str | None,
    ingest_token_file: str | None,
    max_body_bytes: int,
) -> HttpSettings:
    tls = None
    if http_tls_cert_file:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            tls.load_cert_chain(http_tls_cert_file, http_tls_key_file, password="")
        except OSError:
            raise UsageFailure(
                f"{http_tls_cert_file} and its key must be a matching, unencrypted PEM pair"
            ) from None
    elif http_tls_key_file:
        raise UsageFailure("--http-tls-key-file needs --http-tls-cert-file")
    ingest_token = token("SCHEDMETRICS_INGEST_TOKEN", ingest_token_file)
    return HttpSettings(
        *listen, token("SCHEDMETRICS_HTTP_TOKEN", http_token_file), tls, ingest_token, max_body_bytes
    )


http_options = bundle(
    "http",
    _settings,
    listen=listen_option(),
    http_token_file=option(
        "--http-token-file",
        type=FILE,
        help="Metrics and status need this bearer token. Or set SCHEDMETRICS_HTTP_TOKEN.",
    ),
    http_tls_cert_file=option(
        "--http-tls-cert-file", type=FILE, help="Serve HTTPS with this certificate (PEM)."
    ),
    http_tls_key_file=option("--http-tls-key-file", type=FILE, help="Its private key (PEM)."),
    ingest_token_file=option(
        "--ingest-token-file",
        type=FILE,
        help="Turns on POST /events, with this bearer token. Or set SCHEDMETRICS_INGEST_TOKEN.",
    ),
    max_body_bytes=option(
        "--max-body-bytes",
        type=click.IntRange(1),
        default=HttpSettings.body_bytes,
        metavar="N",
        help="Size of a POST /events body, after decompression.",
    ),
)
