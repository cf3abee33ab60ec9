"""Holds an audit on a pretend GPU against the same audit on the CPU."""

from support import assert_same_audit

import freqaudit
from freqaudit.testing import pretend_gpu


def assert_same_on_a_gpu_with_no_wait_for_each_batch(*inputs, **options):
    expected, runs = freqaudit.audit(*inputs, device="cpu", **options), []
    for batch_size in (64, 1):
        with pretend_gpu() as gpu:
            report = freqaudit.audit(*inputs, batch_size=batch_size, **options)
        assert not report.failures
        assert report.results.run.device == "cuda (pretend)"
        assert_same_audit(expected, report)
        runs.append(gpu)
    few, many = runs
    assert many.operations > few.operations
    assert many.waits <= few.waits  # Line by line.
