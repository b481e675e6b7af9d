"""Compile a copy of the target while recording what the compiler does."""

from __future__ import annotations

import inspect
import linecache
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dc_compile.compiler import backends, just_in_time, programs
from dc_compile.compiler.generated import kernels_in
from dc_compile.compiler.recording import Event, recorded
from dc_compile.errors import CompileWarning
from dc_compile.options import CompileOptions
from dc_compile.runtime.randomness import seeded
from dc_compile.tools import subjects
from dc_compile.tools.explanation import Explanation, Finding, Graph, Node

Source = tuple[str, int] | None


def _finding(event: Event, entry: Source) -> Finding:
    """Dynamo knows the target as a part of our entry point."""
    ours = entry and event.file == just_in_time.__file__
    file, line = entry if entry and ours else event[1:]
    reason = event.reason
    if "grad_mode" in reason:
        reason += " (training and prediction each need a graph)"
    return Finding(reason, file, line, linecache.getline(file, line).strip())


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _explain_model(
    subject: subjects.ModelSubject, options: CompileOptions
) -> tuple[str, list[str], Source]:
    from dc_compile.tools.twins import twin

    copy = twin(subject.model, replace(options, defer=False, fallback="warn"))
    subject.run(copy)
    session, status = copy._compile_session, copy.compile_status
    kind = type(subject.model).__name__
    forward = type(copy.model).forward
    if not session.has_family:
        reasons = [f"No family knows {kind}, so its own module goes to torch.compile."]
    elif not session.packs:
        reasons = ["Its family has declined this model, so the stock module runs uncompiled."]
    elif session.family:
        forward = session.family.bind(copy).network.forward
        reasons = [
            "The data is packed once a call. Forward, loss, backward and update are ours, over "
            "the model's own parameters."
        ]
    else:
        forward = session.forward_family.forward
        reasons = [
            "Each batch is packed for a forward of ours, over the model's own parameters. The "
            "loss and the backward are autograd's, and the update runs outside the graph."
        ]
    reasons += map(_sentence, status.reasons)
    if (own := getattr(subject.model, "_compile_session", None)) is None:
        reasons.append("The model is not compiled. This is what compile(defer=False) would do.")
    elif own.options.deferred and not own.status.compiled:
        reasons.append(
            "As it was compiled, the model leaves the compiler out for now, since that would not "
            "pay. This is what defer=False would do."
        )
    code = getattr(inspect.unwrap(forward), "__code__", None)
    return status.family, reasons, (code.co_filename, code.co_firstlineno) if code else None


def _explain_call(
    subject: subjects.CallSubject, options: CompileOptions
) -> tuple[str, list[str], Source]:
    backends.check_packages(options, subject.device)
    function = just_in_time.JustInTime(
        subject.target, options, fullgraph=options.fullgraph, dynamic=options.dynamic
    )
    subject.run(function, subject.inputs(), options.precision)
    reasons = ["A module or a function goes to torch.compile as it is."]
    reasons += ["Dynamo captured no graph, so all of it runs as Python."] * (not function.graphs)
    return "torch.compile", reasons, subject.source


def explain(
    target: Any,
    data: Any,
    *,
    backward: bool = True,
    batches: int = 3,
    more_inputs: Sequence[Any] = (),
    **settings: Any,
) -> Explanation:
    """Show the graphs, breaks, recompilations and kernels that compiling the target gives.

    Args:
        target: A TorchModel, stock or compiled; a torch module; or a function. It is not changed.
        data: For a model, a dataset, or a function that is handed a copy of the model. Otherwise
            example inputs: one argument, a tuple of them, or a dict of keywords.
        backward: For a model, `fit` and not `predict`. Otherwise, also the backward pass.
        batches: How many of the dataset's are run.
        more_inputs: Further examples for a module or a function, to see what recompiles.
        settings: Arguments of `compile()`, such as `mode`. They override a model's own.
    """
    options = subjects.chosen_options(target, settings)
    subject: subjects.ModelSubject | subjects.CallSubject
    if not subjects.is_deepchem_model(target):
        subject = subjects.CallSubject(target, [data, *more_inputs], backward)
    elif more_inputs:
        raise ValueError("more_inputs is for modules and functions. For a model, raise batches.")
    else:
        subject = subjects.ModelSubject(target, data, backward, batches, checkpoint_interval=0)
    notes = []
    if problem := backends.missing_cxx(options, subject.device):
        notes.append(f"{problem}. Without it there are graphs, but no kernels.")
        options = replace(options, backend="aot_eager", mode=None, options=None)
    elif not options.uses_inductor:
        notes.append("Only Inductor generates code, and the backend is another.")
    with seeded(0, subject.device), subject.leaving_the_original(), warnings.catch_warnings():
        warnings.simplefilter("ignore", CompileWarning)  # they are in the result
        with recorded() as recording:
            if isinstance(subject, subjects.ModelSubject):
                path, reasons, entry = _explain_model(subject, options)
            else:
                path, reasons, entry = _explain_call(subject, options)
    if path == "dmpnn" and programs.builds_ahead(options, subject.device):
        notes.append("Outside explain(), each graph is built ahead of time, as one library.")
    # After a break our entry point only passes the call on, and would report each change again.
    skipped = just_in_time.__file__ if recording.breaks else None
    recompiles = [event for event in recording.recompiles if event.file != skipped]
    return Explanation(
        name=subjects.name_of(target),
        work=subject.work,
        path=path,
        reasons=(*reasons, *notes),
        graphs=tuple(Graph(tuple(map(Node._make, g.rows)), g.code) for g in recording.graphs),
        breaks=tuple(_finding(event, entry) for event in recording.breaks),
        recompiles=tuple(_finding(event, entry) for event in recompiles),
        kernels=tuple(kernel for code in recording.generated for kernel in kernels_in(code)),
        generated_code=tuple(recording.generated),
    )
