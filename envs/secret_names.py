"""Finds the passwords and keys in a text, by the names that they are given."""

import re
from collections.abc import Iterator

from agents.settings import InputError

# These match a name as its words in lower case, joined by "_".
_KEY_OF = (
    "api|access|secret|private|auth|client|app|account|service|subscription|licen[cs]e|ssh|signing|"
    "encryption|aws|azure|openai|anthropic|gemini|hf|wandb"
)
_SECRET = re.compile(
    rf"pass_?(word|wd|phrase|code)|({_KEY_OF})_?keys?(_|$)|(api|access|auth)_?tokens?(_|$)"
    r"|credential|(token|secrets?|(^|_)(pwd?|pat|cookie|creds|auth|authori[sz]ation|bearer|jwt)"
    r"|(^|db_|user_)pass)(_(value|str|string))?$"
)
# A count of secrets, the place of one, or a token of a vocabulary.
_ABOUT = re.compile(
    r"^(n|num|max|min)_|(^|_)per_|_(size|len|length|count|dim|type|name|file|path|dir|env|var)$"
    r"|(^|_)(pad|padding|bos|eos|sep|cls|unk|mask|start|stop|end|blank|goal|target)_token$"
)
# A switch or an empty value hides nothing.
_NOTHING = r"""(?i:true|false|yes|no|on|off|null|none|\\*"\\*"|'')(?![^]\s,;&)}\\"'])|[],)}]|\Z"""
_PAIR = re.compile(
    rf"""(?<![\w. -])([\w. -]+)[\\"']*\s*[=:]\s*+(?!{_NOTHING})(?=[\\"']*([^]\s,)}}\\"']*))"""
)
_IN_TEXT = {
    "a password in a URL": r"://[^\s/:@]*:(?!\d+/)([^\s@]+)@",
    "a token in a URL": r"(?:://(?=[\w-]{20,}@)|[?&](?:key|sig|signature)=)([\w%-]+)",
    # Its value tells a service's key from a dictionary's: a long run of letters and digits.
    "a key": r"""(?i)key[\\"']*\s*[=:][\s\\"']*((?=[\w-]{0,40}?(?=[a-z]*\d)[^\W_]{14})[\w-]+)""",
    "a bearer token": r"\bBearer ([\w.~+/=-]+)",
}


def is_secret(name: str) -> bool:
    """
    >>> [is_secret(name) for name in ("apiKey", "HF_TOKEN", "key", "max_tokens", "token_size")]
    [True, True, False, False, False]
    """
    words = "_".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
    return bool(_SECRET.search(words)) and not _ABOUT.search(words)


def find(text: str) -> Iterator[tuple[str, str]]:
    """What each secret is, and its value's first word. The text need not be well formed."""
    yield from ((name.strip(), value) for name, value in _PAIR.findall(text) if is_secret(name))
    for kind, pattern in _IN_TEXT.items():
        yield from ((kind, value) for value in re.findall(pattern, text))


def refuse(env_args: str) -> None:
    for name, _ in find(env_args):
        raise InputError(
            f"--env_args has {name}, which is a secret, and arguments are stored with the run. "
            "Put it in an environment variable, and read os.environ in your environment."
        )
