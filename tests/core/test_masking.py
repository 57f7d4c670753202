"""One function masks credentials for every surface that only reports."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pausemesh.core.masking import MASK, masked

SECRET = "hunter2Hunter2hunter2"


@pytest.mark.parametrize(
    "text",
    [
        "PGPASSWORD={} psql -h db",
        "export STRIPE_KEY='{}'; ./pay",
        'DB_PASS="{}" make',
        "git push https://ann:{}@git.example/app.git",
        "git clone https://{}@git.example/app.git",
        "psql postgresql://app:{}@db:5432/shop",
        "curl 'https://api.example/v1?page=2&access_token={}&all=1'",
        "curl https://maps.example/?key={}",
        "curl -H 'Authorization: Bearer {}' https://api.example",
        'curl -H "X-Api-Key: {}" https://api.example',
        "curl -H 'Cookie: {}' https://api.example",
        "curl -u {} https://api.example",
        """curl -d '{{"user": "ann", "password": "{}"}}' https://api.example""",
        'curl -d "{{\\"password\\":\\"{}\\"}}" https://api.example',
        "deploy --token {} --force",
        "deploy --env=API_TOKEN={}",
        "mysql -u root -p{} shop",
        "sshpass -p {} ssh web",
        "docker login -u ann -p {} registry.example",
        "db:\n  password: {}\n  host: db",
        "psql postgres://app:{}@$DB_HOST/shop",
        'curl -H "Authorization: ApiKey {}" https://api.example',
        'curl -H "X-Auth-Key: {}" https://api.example',
        'curl "https://api.example?a=1&b=2" \\\n  -su {}',
        "DB_PASSWORD_PROD={} make",
        "ALTER ROLE app WITH PASSWORD '{}'",
        "curl -X POST https://hooks.slack.com/services/{}",
    ],
)
def test_only_the_credential_is_masked(text):
    assert masked(text.format(SECRET)) == text.format(MASK)


@pytest.mark.parametrize("prefix", ["ghp_", "github_pat_", "xoxb-", "sk-ant-", "sk_live_", "pmk_", "glpat-"])
def test_a_token_is_recognised_by_its_issuers_prefix(prefix):
    assert masked(f"echo {prefix}{SECRET} | gh auth login") == f"echo {MASK} | gh auth login"


def test_a_private_key_is_masked():
    key = "-----BEGIN PRIVATE KEY-----\n{}-----END PRIVATE KEY-----"
    assert masked(key.format("QUJD" * 16 + "\n")) == key.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "git push --force origin main",
        "git clone ssh://git@git.example/app.git",
        "curl http://localhost:8080/users/ann@example.com",
        "PGPASSWORD=$DB_PASSWORD psql",
        'TOKEN="$(rm -rf data)" deploy',
        "TOKEN=`cat token` deploy",
        "curl -H 'Authorization: Bearer $TOKEN' https://api.example",
        "mkdir -p build && cd $PWD",
        "sort --key 2 names && run max_tokens=100 sort_key=name",
        "Reset the password: Ann has lost hers.",
    ],
)
def test_what_holds_no_credential_or_would_run_is_left_as_it_is(text):
    assert masked(text) == text


def test_a_command_after_a_credential_is_still_shown():
    assert masked("TOKEN=abc$(rm -rf data);reboot") == f"TOKEN={MASK}$(rm -rf data);reboot"


def test_json_is_masked_by_its_names_and_a_list_of_words_by_its_flags():
    def arguments(secret):
        return {
            "argv": ["deploy", "--api-key", secret, "prod"],
            "headers": {"Authorization": secret},
            "env": [{"name": "API_TOKEN", "value": secret}],
            "code": "print(1)",
            "key": "user:7",
        }

    assert masked(arguments(SECRET)) == arguments(MASK)


@given(st.lists(st.sampled_from(["token", "=", ":", " ", "'", '"', "://", "@", "-", "$(", "a", "\n", "\\"])))
def test_masking_never_hides_a_substitution_outside_single_quotes(pieces):
    text = "".join(pieces).replace("'", "")
    assert masked(text).count("$(") == text.count("$(")


def test_a_long_password_and_one_with_an_escape_are_masked_whole():
    assert masked(f"https://aws:{'x' * 900}@repo.example") == f"https://aws:{MASK}@repo.example"
    assert masked("PGPASSWORD=ab\\!cd psql") == f"PGPASSWORD={MASK} psql"


def test_a_text_that_repeats_a_secret_argument_is_masked_too():
    assert masked([f"Set it to {SECRET}?", {"password": SECRET}]) == [
        f"Set it to {MASK}?",
        {"password": MASK},
    ]


@pytest.mark.parametrize("piece", ["k=v,", "://a:", "curl ", "eyJaaaaaaaaa.", "token='", "-a ", "://a"])
def test_a_hostile_text_is_got_through(piece):
    assert masked(piece * 50_000 + "@ end").endswith("end")
