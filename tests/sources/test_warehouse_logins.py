"""Keys and TLS settings become the driver's arguments. Nothing here opens a connection."""

import base64
import json

import pytest
import sqlalchemy as sa
from cryptography.hazmat.primitives.serialization import load_der_private_key

from shardline.database_urls import without_passwords
from shardline.errors import UsageError
from shardline.sources.sql.connection import _driver_arguments, with_private_key, with_ssl_mode
from shardline.spec import load_spec
from tests.helpers.servers import PASSWORD
from tests.helpers.warehouses import new_key, pem_of


@pytest.fixture(scope="module")
def key():
    return new_key()


@pytest.fixture
def spec(project, key):
    (project.folder / "key.p8").write_bytes(pem_of(key, PASSWORD))
    return load_spec(project.declare({"id": "int"}).spec)


def snowflake_url(password=None, **query):
    return sa.URL.create("snowflake", "me", password, "account", query=query)


def test_a_key_comes_from_a_file_or_as_text(spec, key):
    for url in (
        snowflake_url(PASSWORD, private_key_file="key.p8"),
        snowflake_url(private_key_file="key.p8", private_key_file_pwd=PASSWORD),
        snowflake_url(private_key=pem_of(key).decode()),
        snowflake_url(PASSWORD, private_key=base64.b64encode(pem_of(key, PASSWORD)).decode()),
    ):
        bare, arguments = with_private_key(spec, url)
        assert bare == snowflake_url()
        opened = load_der_private_key(arguments["private_key"], None, unsafe_skip_rsa_key_validation=True)
        assert opened.private_numbers() == key.private_numbers()


@pytest.mark.parametrize(
    "url",
    [
        snowflake_url("wrong-secret", private_key_file="key.p8"),
        snowflake_url(private_key_file="key.p8"),
        snowflake_url(private_key_file="secret-in-the-wrong-place"),
        snowflake_url(private_key="secret-that-is-no-key"),
    ],
)
def test_a_key_that_cannot_be_opened_is_not_shown(spec, url):
    with pytest.raises(UsageError, match=r"private.key") as raised:
        with_private_key(spec, url)
    assert "secret" not in str(raised.value)


def test_a_drivers_message_shows_no_key_or_passphrase():
    url = snowflake_url("abc", private_key="abcdef", private_key_file_pwd="x y")
    assert without_passwords("bad abcdef, x%20y", url) == "bad ***, ***"


@pytest.mark.parametrize(
    ("query", "message"),
    [("ssl_mode=REQUIRE", "Did you mean 'REQUIRED'"), ("ssl_mode=VERIFY_CA&ssl_ca=none.pem", "Check ssl_ca")],
)
def test_bad_tls_settings_are_named(spec, query, message):
    with pytest.raises(UsageError, match=message):
        with_ssl_mode(spec, sa.make_url(f"mysql://db?{query}"))


def settings_of(spec, **extra):
    """What Snowflake's driver makes of an Airflow Connection."""
    from airflow.sdk import Connection
    from snowflake.connector.connection_config import ConnectionConfig

    from shardline.airflow.tasks import url_of

    fields = {"login": "me", "password": PASSWORD, "schema": "SALES", "extra": json.dumps(extra | {"account": "dummy"})}
    bare, arguments = _driver_arguments(
        spec, sa.make_url(url_of(Connection(conn_id="c", conn_type="snowflake", **fields)))
    )
    given = bare.get_dialect()().create_connect_args(bare)[1] | arguments
    return ConnectionConfig.from_connection_args(**given), given


@pytest.mark.heavy
def test_the_extras_of_airflows_snowflake_provider_reach_the_driver(spec):
    extra = {"session_parameters": {"QUERY_TAG": "etl"}, "host": "127.0.0.1", "port": 9, "ocsp_fail_open": False}
    config, given = settings_of(spec, extra__snowflake__database="d", **extra)
    assert (config.database, config.schema, config.host, config.port) == ("d", "SALES", "127.0.0.1", 9)
    assert (config.session_parameters["QUERY_TAG"], given["ocsp_fail_open"]) == ("etl", False)
    config, _ = settings_of(spec, grant_type="client_credentials", token_endpoint="https://127.0.0.1/token")
    assert (config.database, config.schema, config.oauth_client_secret) == (None, "SALES", PASSWORD)
    with pytest.raises(UsageError, match="Use a key pair"):
        settings_of(spec, refresh_token="secret")
