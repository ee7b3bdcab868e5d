"""Stands in for vLLM's GPU worker.

A step takes the time that an H100's arithmetic and memory traffic would. That timing is not
calibrated against a card. The executor's methods are private to vLLM, and may move with a release.
"""

import json
import os
import time
from concurrent.futures import Future

import numpy as np
import torch
from transformers import AutoTokenizer
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, SlidingWindowManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes

from tests.support.card import memory_bytes
from tests.support.card.clock import Clock
from tests.support.card.model import Model, logprobs

FLOPS = 6e14
BYTES_A_SECOND = 3e12
STEP_SECONDS = 1e-3
ACTIVATION_BYTES = 3 << 30


class SimulatedExecutor(Executor):
    def _init_executor(self):
        # vLLM calls these as it ends.
        torch.accelerator.empty_cache = torch.accelerator.empty_host_cache = lambda: None
        self._shape = shape = self.model_config.hf_text_config
        self._head = self.model_config.get_head_size()
        attention = 2 * self._head * (shape.num_attention_heads + shape.num_key_value_heads)
        layers = shape.num_hidden_layers * (attention + 3 * shape.intermediate_size)
        self._body, self._output_layer = (shape.hidden_size * n for n in (layers, shape.vocab_size))
        self._parameters = self._body + 2 * self._output_layer
        self._token_bytes = 4 * shape.num_hidden_layers * shape.num_key_value_heads * self._head
        if 2 * self._parameters > memory_bytes():
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 1.16 GiB.")
        tokenizer = AutoTokenizer.from_pretrained(self.model_config.model)
        self._model = Model(tokenizer, os.environ["SIMULATED_CARD_TRACES"])
        self._speed = float(os.environ["SIMULATED_CARD_SPEED"])
        self._log = open(os.environ["SIMULATED_CARD_LOG"], "a", buffering=1)  # noqa: SIM115
        device = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0]
        self._clock = Clock(os.environ["SIMULATED_CARD_CLOCK"], int(device or 0))
        self._outputs, self._readouts, self._passes = {}, {}, {}

    def check_health(self):
        pass

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        result = [getattr(self, f"_{method}", lambda *_: None)(*args)]
        return _done(result) if non_block else result

    def execute_model(self, scheduler_output, non_block=False):
        step, continued = scheduler_output, scheduler_output.scheduled_cached_reqs
        for name in step.finished_req_ids:
            self._outputs.pop(name, None)
            self._readouts.pop(name, None)
            self._passes.pop(name, None)
        computed = dict(zip(continued.req_ids, continued.num_computed_tokens, strict=True))
        for new in step.scheduled_new_reqs:
            computed[new.req_id] = new.num_computed_tokens
            self._admit(new.req_id, new.prefill_token_ids, new.sampling_params)

        names, tokens, attended = list(step.num_scheduled_tokens), [], 0
        logits, passes = len(names), {}
        for name, count in step.num_scheduled_tokens.items():
            reached, output = computed[name] + count, self._outputs[name]
            attended += reached
            tokens.append([output.next_token()] if reached >= output.length else [])
            if name in self._passes:
                start, rows = self._passes[name]
                logits += max(0, min(reached, start + len(rows)) - max(computed[name], start))
                if tokens[-1]:
                    passes[name] = self._passes.pop(name)[1]
        if names:
            self._take_time(step, attended, logits)
        result = ModelRunnerOutput(
            names,
            tokens,
            logprobs=self._logprobs(names, tokens),
            prompt_token_id_logprobs_dict=passes,
        )
        return _done(result) if non_block else result

    def _admit(self, name, ids, sampling):
        if name not in self._outputs:  # A request that was preempted comes again.
            self._outputs[name] = self._model.begin(ids, sampling)
        if wanted := sampling.logprob_token_ids:
            self._readouts[name] = (wanted, logprobs(ids, wanted))
        if sampling.prompt_logprob_token_ids is not None:
            start = sampling.prompt_logprob_start or 0
            self._passes[name] = (start, _pass(ids, start, sampling.prompt_logprob_token_ids))

    def _logprobs(self, names, tokens):
        """A row for each request: its sampled token, and then the tokens that it asked about."""
        if not self._readouts:
            return None
        width = 1 + max(len(wanted) for wanted, _ in self._readouts.values())
        ids = np.zeros((len(names), width), np.int32)
        values = np.full((len(names), width), -20.0, np.float32)
        for row, (name, sampled) in enumerate(zip(names, tokens, strict=True)):
            if sampled and name in self._readouts:
                wanted, found = self._readouts[name]
                ids[row, : 1 + len(wanted)] = [*sampled, *wanted]
                values[row, 1 : 1 + len(wanted)] = found
        return LogprobsLists(ids, values, np.ones(len(names), np.int32))

    def _take_time(self, step, attended, logits):
        """Every token passes the layers, but only `logits` of them pass the output layer."""
        tokens = step.total_num_scheduled_tokens
        seconds = STEP_SECONDS + attended * self._token_bytes / BYTES_A_SECOND
        for parameters, rows in (self._body, tokens), (self._output_layer, logits):
            seconds += 2 * parameters * max(1 / BYTES_A_SECOND, rows / FLOPS)
        self._clock.take(seconds / self._speed, bool(step.scheduled_cached_reqs.req_ids))
        line = {
            "time": time.time(),
            "model": os.path.basename(self.model_config.model),
            "requests": len(step.num_scheduled_tokens),
            "new": len(step.scheduled_new_reqs),
            "preempted": len(step.preempted_req_ids or ()),
            "tokens": tokens,
            "attended": attended,
            "seconds": seconds,
        }
        print(json.dumps(line), file=self._log)

    def _get_supported_tasks(self):
        return ("generate",)

    def _get_supported_kv_cache_layouts(self):
        return ["LBNHC"]

    def _get_kv_cache_layer_configs(self):
        spec = AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=self._shape.num_key_value_heads,
            head_size=self._head,
            dtype=torch.bfloat16,
        )
        kinds = getattr(self._shape, "layer_types", None) or [""] * self._shape.num_hidden_layers
        return {
            f"layers.{index}": (
                SlidingWindowManager.layer_config(spec, sliding_window=self._shape.sliding_window)
                if kind == "sliding_attention"
                else FullAttentionManager.layer_config(spec)
            )
            for index, kind in enumerate(kinds)
        }

    def _determine_available_memory(self):
        share = self.cache_config.gpu_memory_utilization or 1.0
        return int(memory_bytes() * share) - 2 * self._parameters - ACTIVATION_BYTES

    def _compile_or_warm_up_model(self):
        """A config's `simulated_state_blocks` gives the limit that a hybrid model's cache has."""
        blocks = getattr(self._shape, "simulated_state_blocks", None)
        if blocks and (batch := self.scheduler_config.max_num_seqs) > blocks:
            raise ValueError(
                f"max_num_seqs ({batch}) exceeds available Mamba cache blocks ({blocks})."
            )
        return CompilationTimes(0.0, 0.0)


def _pass(ids, start, wanted):
    """The log-probabilities at each place of a prompt from `start`. An id of -1 is padding."""
    rows = torch.full(wanted.shape, -torch.inf)
    for row in np.flatnonzero((wanted >= 0).any(axis=1)):
        rows[row] = torch.tensor(logprobs(ids[: start + row + 1], wanted[row].tolist()))
    return rows


def _done(result):
    future = Future()
    future.set_result(result)
    return future
