"""One request as token ids. Every local engine builds prompts and ends outputs by these rules."""

from array import array
from itertools import accumulate

from rollout.core.generation import Completion, Finish, GenerateRequest
from rollout.core.pieces import Piece
from rollout.core.reasoning import as_own_output, is_thinking, may_be_opening, rest_of_closing
from rollout.engines.logprobs import KeptLogprobs, Logprobs, TokenRecord
from rollout.engines.loops import LoopWatch
from rollout.errors import ContextOverflow, RequestError
from rollout.models.chat import ChatTokenizer
from rollout.serving import Usage


class Turn:
    """An engine continues `ids`, and `push`es each new token until `finish` is set.

    A `push` that spends the `allowance` may add further tokens to `ids`, which close the reasoning.
    """

    def __init__(self, request: GenerateRequest, tokenizer: ChatTokenizer, context: int) -> None:
        self.request = request
        sampling = request.sampling
        prefix = request.prefix
        if sum(len(content) for _, content in request.messages) > context * tokenizer.longest_token:
            raise ContextOverflow(
                f"the prompt is far longer than the context of {context:,} tokens"
            )
        prompt = tokenizer.render(request.messages, sampling.template_options)
        if len(prompt.ids) + sampling.reserve >= context:
            size = f"{len(prompt.ids):,} tokens"
            raise ContextOverflow(f"the prompt has {size}, and the context holds {context:,}")
        self.ids = [*prompt.ids, *array("i", prefix.ids)]
        self._first_returned = len(self.ids)
        self._decoder = tokenizer.decoder(self.ids)
        rest = prefix.text[prefix.covered :]
        own = rest
        if rest and not prefix.ids:
            template = tokenizer.template or ""
            own = as_own_output(rest, prefix.opened, prompt.opened, template, tokenizer.tags)
        self.ids += tokenizer.encode_prefix(own) if own else ()
        if not self.ids:
            raise RequestError("the prompt is empty")
        given = self.ids[self._first_returned :]
        if request.offsets:
            self._pieces = list(map(self._decoder.step, given))
        else:
            self._pieces = [self._decoder.decode(given)]
        # Ids of a text that was rewritten or normalized do not line up with its characters.
        self._aligned = "".join(self._pieces) == rest
        self._first_new_piece = len(self._pieces)

        self.prompt_tokens = len(self.ids)
        self.generated_tokens = 0
        longest = min(context, len(prompt.ids) + (sampling.max_tokens or context))
        self._room = longest - len(self.ids)
        self._limit = min(self._room, sampling.max_new_tokens or self._room)
        self.finish: Finish | None = None if self._room > 0 else "length"
        self._opened = prompt.opened
        self._tokenizer = tokenizer
        self._written_controls: dict[str, None] = {}
        self._recent = ""
        self._stop_width = max(map(len, sampling.stop), default=0)
        self._loops = LoopWatch(prefix.text) if sampling.stop_loops else None

        self._record = None
        if sampling.logprobs is not None:
            self._record = TokenRecord(prompt.ids, sampling.logprobs)
            self._record.add_given(given)

        self._thinking_cut = False
        self._thinking_ends: int | None = None
        """The length of `ids` at which reasoning that is still open is closed."""
        if sampling.thinking_tokens is not None:
            self._thinking_ends = len(prompt.ids) + sampling.thinking_tokens
            self._keep_thinking_budget()

    @property
    def allowance(self) -> int:
        """The most tokens that an engine may sample before it reads `ids` again."""
        left = self._limit - self.generated_tokens
        if self._thinking_ends is None:
            return left
        return min(left, self._thinking_ends - len(self.ids))

    def push(self, token: int, logprobs: Logprobs | None = None) -> None:
        """`logprobs` are needed if the request asks for them."""
        if self._record:
            assert logprobs is not None
            self._record.add_sampled(token, logprobs)
        if token in self._tokenizer.end_ids:
            self.generated_tokens += 1
            self.finish = "stop"
            return
        self._append(token)
        if self._thinking_ends is not None:
            self._keep_thinking_budget()

    def replay(self, kept: Piece) -> int:
        """Push what an earlier try generated, and give how many of those tokens it had sampled.

        The others closed the reasoning, and the same rules put them in again.
        """
        ids, top = array("i", kept.ids), self.request.sampling.logprobs
        logprobs = None if top is None else KeptLogprobs(kept, top)
        sampled = 0
        while not self.finish and (index := self.generated_tokens) < len(ids):
            self.push(ids[index], logprobs[index] if logprobs else None)
            sampled += 1
        return sampled

    def since(self, start: int) -> Piece | None:
        """As `Draft.since`."""
        if self.finish:
            return None
        if self._record:
            return self._record.last(self.generated_tokens - start)
        return Piece(array("i", self.ids[self.prompt_tokens + start :]).tobytes())

    def _append(self, token: int) -> None:
        self.generated_tokens += 1
        self.ids.append(token)
        if token in self._tokenizer.controls:
            self._written_controls[self._tokenizer.controls[token]] = None
        self._pieces.append(piece := self._decoder.step(token))
        if self._loops and self._loops.loops_after(piece):
            self.finish = "loop"
        elif self.generated_tokens >= self._limit:
            self.finish = "length" if self.generated_tokens >= self._room else "pause"
        elif self._stop_width:
            self._recent = self._recent[-self._stop_width :] + piece
            if any(stop in self._recent for stop in self.request.sampling.stop):
                self.finish = "pause"

    def _keep_thinking_budget(self) -> None:
        """After a pause, that is left to the request which continues the text."""
        if self.finish or self._thinking_ends is None or len(self.ids) < self._thinking_ends:
            return
        prefix, tags = self.request.prefix, self._tokenizer.tags
        text = prefix.text[: prefix.covered] + "".join(self._pieces)
        if self._decoder.is_inside_character or (not self._opened and may_be_opening(text, tags)):
            self._thinking_ends = len(self.ids) + 1
            return
        self._thinking_ends = None
        if not is_thinking(text, self._opened, tags):
            return
        closing = self._tokenizer.encode_continued(rest_of_closing(text, tags))
        if self.generated_tokens + len(closing) >= self._room:
            return  # No answer could follow.
        self._thinking_cut = True
        if self._record:
            self._record.add_given(closing)
        for token in closing:  # The tag goes in whole, even past a pause.
            self._append(token)

    def usage(self, cached_tokens: int | None) -> Usage:
        """The cost so far. The prompt counts once a token has come of it."""
        if not self.generated_tokens:
            return Usage()
        return Usage(self.prompt_tokens, self.generated_tokens, self._of_prompt(cached_tokens))

    def _of_prompt(self, cached_tokens: int | None) -> int | None:
        """A cache may have held replayed tokens too."""
        return cached_tokens and min(cached_tokens, self.prompt_tokens)

    def completion(self, cached_tokens: int | None) -> Completion:
        """After a pause, a character that is not whole yet comes with the next completion."""
        assert self.finish
        if self.finish != "pause" and len(self._pieces) > self._first_new_piece:
            self._pieces[-1] += self._decoder.flush()
        ids = self.ids[self._first_returned :] if self._aligned else []
        offsets = accumulate(map(len, self._pieces)) if ids and self.request.offsets else ()
        completion = Completion(
            text="".join(self._pieces[self._first_new_piece :]),
            finish=self.finish,
            prompt_tokens=self.prompt_tokens,
            generated_tokens=self.generated_tokens,
            cached_tokens=self._of_prompt(cached_tokens),
            ids=array("i", ids).tobytes(),
            offsets=array("i", offsets).tobytes(),
            opened=self._opened,
            controls=tuple(self._written_controls),
            thinking_cut=self._thinking_cut,
        )
        return self._record.attached_to(completion) if self._record else completion
