"""Conversations and text to token ids, and back."""

import codecs
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import AutoTokenizer, TokenizersBackend
from transformers.convert_slow_tokenizer import bytes_to_unicode

from rollout.base.checks import BadValue
from rollout.core.messages import Message
from rollout.core.reasoning import FAMILIES, Own, any_tag, ends_in_reasoning
from rollout.errors import RequestError, UsageError
from rollout.models import settings
from rollout.models.date import with_pinned_date
from rollout.models.tags import declared_tags

_BREAK = "\ufdd0\ufdd1"
"""Put inside a control token's string, it stops the match. The normalizer then removes it, so the
string is encoded as the ordinary text that it is, in its context."""

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}


class Prompt(NamedTuple):
    ids: tuple[int, ...]
    opened: bool
    """Whether the template opened the reasoning."""


class ChatTokenizer:
    """A tokenizer in which only the chat template and the caller can write control tokens."""

    def __init__(
        self,
        folder: Path,
        chat: bool | None = None,
        trust_remote_code: bool = False,
        tags: Own = (),
    ) -> None:
        """`tags` are the model's reasoning tags, in place of those that its files declare."""
        # A named class replaces the rules in tokenizer.json with its own, and some checkpoints
        # name the wrong one: DeepSeek's Llama models would lose every space and line break.
        kind: Any = TokenizersBackend if Path(folder, "tokenizer.json").exists() else AutoTokenizer
        try:
            self.tokenizer = kind.from_pretrained(
                folder, trust_remote_code=trust_remote_code, **_repairs(folder)
            )
            if not self.tokenizer.encode("a", add_special_tokens=False):
                raise ValueError("it has no vocabulary")
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).strip().partition("\n")[0]
            fix = "save a tokenizer.json with the model, or serve it and use engine=openai"
            raise BadValue("model", f"cannot load its tokenizer ({cause}); {fix}") from error
        if not hasattr(self.tokenizer, "backend_tokenizer"):
            fix = "save it with one, or serve the model and use engine=openai"
            raise BadValue("model", f"its tokenizer has no tokenizer.json form; {fix}")
        template = settings.chat_template(folder)
        self.template = settings.template_in_use(template, chat)
        declared = declared_tags(folder) if self.template else None
        self.tags: Own = tags or ((declared,) if declared else ())
        """The model's reasoning tags, if they are known."""
        self.end_ids = frozenset({*settings.end_ids(folder), self.tokenizer.eos_token_id} - {None})
        first = self.tokenizer.encode("a")[0]
        self.bos: tuple[int, ...] = (first,) if first == self.tokenizer.bos_token_id else ()
        """What the tokenizer puts before plain text. A chat template writes its own."""

        spec = json.loads(self.tokenizer.backend_tokenizer.to_str())
        self.longest_token: int = max(map(len, self.tokenizer.get_vocab()))
        """In characters. It bounds how few tokens a text can be."""
        self._byte_level = '"ByteLevel"' in json.dumps(spec["decoder"])
        self._verbatim = {
            token["id"]: token["content"]
            for token in spec["added_tokens"]
            if token["special"] or self._byte_level
        }
        known = [tag for family in (*self.tags, *FAMILIES.values()) for tag in family]
        self.controls = _controls(spec, " ".join([template or "", *known]))
        """The text of each control token, by its id."""
        self._control = _breakable(spec, self.controls)
        self._start = Tokenizer.from_str(json.dumps(spec))
        joined = {key: _without_prefix_space(spec[key]) for key in ("normalizer", "pre_tokenizer")}
        same = all(spec[key] == part for key, part in joined.items())
        self._middle = self._start if same else Tokenizer.from_str(json.dumps(spec | joined))
        self._render_cached = lru_cache(maxsize=1024)(self._render)
        # Rollouts from one text come together, and a long one takes tens of milliseconds.
        self._prefix_cached = lru_cache(maxsize=16)(self._encode_prefix)
        self.token_bytes = cache(self._token_bytes)

    def render(
        self, messages: Sequence[Message], options: Mapping[str, Any] | None = None
    ) -> Prompt:
        """The conversation, up to the start of the assistant's next turn."""
        return self._render_cached(tuple(messages), json.dumps(options or {}, sort_keys=True))

    def render_text(
        self,
        messages: Sequence[Message],
        options: Mapping[str, Any] | None = None,
        generation_prompt: bool = True,
    ) -> str:
        """The conversation as markup for `encode_markup`, with its contents escaped."""
        try:
            settings.check_template_options(self.template, options or {})
            if self.template is None:
                return "\n\n".join(self.escape(content) for _, content in messages)
            text: str = self.tokenizer.apply_chat_template(
                [{"role": role, "content": self.escape(content)} for role, content in messages],
                add_generation_prompt=generation_prompt,
                tokenize=False,
                **with_pinned_date(self.template, options or {}),
            )
        except UsageError as error:
            raise RequestError(str(error)) from error
        except TemplateError as error:
            raise RequestError(f"the chat template refused the conversation: {error}") from error
        return text

    def escape(self, text: str) -> str:
        """Untrusted text, made safe to place in markup."""
        return self._control.sub(rf"\g<0>{_BREAK}", text)

    def unescape(self, markup: str) -> str:
        return markup.replace(_BREAK, "")

    def encode_markup(self, markup: str, start: bool = False) -> list[int]:
        """Trusted text, in which control tokens are real. No BOS is added.

        Only at the `start` of a sequence does sentencepiece put a space before the text.
        """
        tokenizer = self._start if start else self._middle
        ids: list[int] = tokenizer.encode(markup, add_special_tokens=False).ids
        return ids

    def encode_prefix(self, text: str) -> list[int]:
        """The start of the model's own output: only its reasoning tags are real tokens."""
        return list(self._prefix_cached(text))

    def encode_continued(self, markup: str) -> list[int]:
        """Trusted text in the middle of a sequence, after which the model will write on."""
        return self._encode_unfinished(markup, start=False)

    def encode_prompt(self, markup: str) -> tuple[int, ...]:
        """A model's whole input, with one BOS if its tokenizer adds one."""
        ids = tuple(self._encode_unfinished(markup, start=True))
        return ids if ids[:1] == self.bos else self.bos + ids

    def decoder(self, before: Sequence[int] = ()) -> "Decoder":
        """Decodes the ids that follow `before`, which may end inside a character."""
        decoder = Decoder(self)
        decoder.decode(before[-3:])
        return decoder

    def _render(self, messages: tuple[Message, ...], options: str) -> Prompt:
        text = self.render_text(messages, json.loads(options))
        if self.template is None:
            ids = [*self.bos, *self._encode_unfinished(text, start=True)]
            return Prompt(tuple(ids), ends_in_reasoning(self.unescape(text), self.tags))
        ids = self.encode_markup(text, start=True)
        return Prompt(tuple(ids), ends_in_reasoning(text, self.tags))

    def _encode_prefix(self, text: str) -> tuple[int, ...]:
        parts = any_tag(self.tags).split(text)
        parts[::2] = map(self.escape, parts[::2])
        return tuple(self.encode_continued("".join(parts)))

    def _encode_unfinished(self, markup: str, start: bool) -> list[int]:
        """Final newlines get the tokens that they have when a word follows."""
        if markup.endswith("\n"):
            *ids, last = self.encode_markup(markup + "A", start)
            if self.token_bytes(last) == b"A":
                return ids
        return self.encode_markup(markup, start)

    def _token_bytes(self, token: int) -> bytes:
        """What a token adds to the text. An id beyond the vocabulary adds nothing."""
        if token in self._verbatim:
            return str(self._verbatim[token]).encode()
        piece = self._start.id_to_token(token) or ""
        if self._byte_level:
            return b"".join(bytes([_BYTE_OF[c]]) if c in _BYTE_OF else c.encode() for c in piece)
        if byte := _BYTE_TOKEN.fullmatch(piece):
            return bytes.fromhex(byte[1])
        # A decoder strips the space from its first token, so another token goes first.
        return str(self._start.decoder.decode(["a", piece]))[1:].encode()


class Decoder:
    """Turns ids into text as they come, and holds back a character until it is whole."""

    def __init__(self, tokenizer: ChatTokenizer) -> None:
        self._bytes = tokenizer.token_bytes
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def step(self, token: int) -> str:
        return self._utf8.decode(self._bytes(token))

    def decode(self, ids: Iterable[int]) -> str:
        return self._utf8.decode(b"".join(map(self._bytes, ids)))

    @property
    def is_inside_character(self) -> bool:
        return bool(self._utf8.getstate()[0])

    def flush(self) -> str:
        """A replacement character, if the text ends inside a character."""
        return self._utf8.decode(b"", final=True)


def _repairs(folder: Path) -> dict[str, bool]:
    """Some conversions of Mistral's Tekken tokenizer split words wrongly; transformers mends them.

    It would as soon apply that pattern to any other vocabulary that a Mistral architecture has.
    """
    path = Path(folder, "tokenizer.json")
    spec = path.read_bytes() if path.exists() else b""
    return {"fix_mistral_regex": True} if b'"[INST]"' in spec and b'"<SPECIAL_' in spec else {}


def _controls(spec: dict[str, Any], markup: str) -> dict[int, str]:
    """Some models' role and reasoning tags are not marked special, so those in `markup` count."""
    controls = {}
    for token in spec["added_tokens"]:
        text = token["content"]
        if len(text) > 1 and (token["special"] or (text[0] in "<[" and text in markup)):
            controls[token["id"]] = text
    return controls


def _breakable(spec: dict[str, Any], tokens: Mapping[int, str]) -> re.Pattern[str]:
    """Edit a tokenizer to honour `_BREAK`. The pattern finds each token's first character."""
    controls = [_BREAK, *tokens.values()]
    for token in spec["added_tokens"]:
        if token["id"] in tokens:
            token["normalized"] = False
    remove = {"type": "Replace", "pattern": {"String": _BREAK}, "content": ""}
    normalizers = [remove, spec["normalizer"]] if spec["normalizer"] else [remove]
    spec.update(
        normalizer={"type": "Sequence", "normalizers": normalizers}, truncation=None, padding=None
    )
    firsts = re.escape("".join({text[0] for text in controls}))
    return re.compile(f"(?=[{firsts}])(?={'|'.join(map(re.escape, controls))}).", re.DOTALL)


def _without_prefix_space(part: Any) -> Any:
    if isinstance(part, list):
        return [_without_prefix_space(item) for item in part]
    if not isinstance(part, dict):
        return part
    if part.get("type") == "Prepend" or part.get("pattern") == {"Regex": r"\A▁"}:
        return {"type": "Sequence", "normalizers": []}
    off = {"prepend_scheme": "never", "add_prefix_space": False}
    return {key: off.get(key, _without_prefix_space(value)) for key, value in part.items()}
