import pytest

from agents.settings import InputError
from envs import arguments, secret_names

NAMES = """api_key apiKey APIKEY OPENAI_API_KEY api_key_2 token hf_token accessToken password passwd
db_pass DB_PASSWORD secret client_secret secret_key aws_secret_access_key private_key credentials
auth passphrase passcode github_pat db_pw cookie""".split()
TEXTS = [
    "size=3,server={port:1,login:{password:hunter2}}",
    '{"headers": {"X-Api-Key": "hunter2"}}',
    "{'users': [{'token': 'hunter2'}]}",
    'headers=[["Authorization", "Bearer hunter2"]]',
    'password=";hunter2"',
    "password=no-hunter2",
    "anything_key=gsk_hunter2AbCdEfGh1jK",
    "url=postgres://me:hunter2@db/x",
    "url=redis://:hunter2@db",
    'url="https://host/x?a=1&access_token=hunter2"',
    'dsn="host=db password=hunter2"',
    r'options="{\"secret\": \"hunter2\"}"',
]


@pytest.mark.parametrize("text", [*(f"{name}=hunter2" for name in NAMES), *TEXTS])
def test_a_secret_is_refused_or_hidden_and_never_shown(text):
    with pytest.raises(InputError, match="environment variable") as refusal:
        secret_names.refuse(text)
    shown = arguments.hidden({"env_args": arguments.canonical(text)})["env_args"]
    assert "hunter2" not in f"{refusal.value} {shown}"
    assert arguments.parse(shown).keys() == arguments.parse(text).keys()


def test_text_that_cannot_be_read_is_not_quoted_if_it_has_a_secret():
    with pytest.raises(InputError, match="has api_key, which is a secret") as refusal:
        arguments.parse("api_key=hunter2==")
    assert "hunter2" not in str(refusal.value)


def test_innocent_arguments_pass():
    names = """key keys num_keys door_key key_in_box monkey max_tokens token_size tokenizer
    pad_token reward_per_token secret_door num_secrets password_length api_key_file author
    compass passes"""
    others = "obs_key=robot0_eye_in_hand_image,use_token=true,api_key=null,token='',url=http://host:80/a@b,"
    others += "git=ssh://git@host/x"
    text = arguments.canonical(",".join([*(f"{name}=3" for name in names.split()), others]))
    secret_names.refuse(text)
    assert arguments.hidden({"env_args": text}) == {"env_args": text}
