"""Keeps a database URL's password out of messages, for catalogs and warehouses alike."""

import re
from urllib.parse import quote

import sqlalchemy as sa

KEY_PASSPHRASES = ("private_key_file_pwd", "private_key_password", "private_key_passphrase")
"""The parameters that Snowflake's driver takes a private key's passphrase from."""
SECRETS = (
    *("password", "private_key", *KEY_PASSPHRASES, "ssl_key_password", "proxy_password", "passcode"),
    *("token", "refresh_token", "oauth_client_secret", "credentials_base64"),
)


def has_bare_at_sign(address: str) -> bool:
    """Whether a password holds an @ that is not encoded. The rest of it would be taken for the host, and shown."""
    after_password = re.fullmatch(r"[^:]*://[^:/]*:[^@]*@(.*)", address, re.DOTALL)
    if after_password is None:
        return False
    place, _, query = after_password[1].partition("?")
    # A parameter's value may hold an @, as in ?user=me@example.com.
    return "@" in place or re.search(r"(^|&)[^=&]*@", query) is not None


def without_passwords(text: str, url: sa.URL) -> str:
    """A driver's message on one line, with the URL's passwords and keys hidden."""
    secrets = [url.password or "", *(value for name in SECRETS for value in url.normalized_query.get(name, ()))]
    for secret in sorted(filter(None, secrets), key=len, reverse=True):  # one may be part of another
        text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return " ".join(text.split()).rstrip(".")
