"""Runs the calls of Keras that the program of an elastic job makes."""

import contextlib
from collections.abc import Callable, Mapping
from typing import TypeAlias, cast

import keras

from collective_strategy.elastic.joining import CallHasEndedError, JoinableCall
from collective_strategy.elastic.journal import Journal
from collective_strategy.errors import blame
from collective_strategy.keras.elastic import rollback
from collective_strategy.keras.elastic.entering import Entering
from collective_strategy.keras.files.takeover import Takeover
from collective_strategy.keras.fit import mismatches
from collective_strategy.keras.fit.progress import Listeners
from collective_strategy.keras.fit.state import ModelState

# Makes the call, with some arguments replaced. A `fit` gets these listeners besides the usual ones.
Call: TypeAlias = Callable[[Listeners, Mapping[str, object]], object]
_FIT = "`fit`"
_OF_HISTORY = ("epoch", "history", "params")
# A program that resumes by itself works these out from files that the job has since added to.
_TAKEN_FROM_JOB = ("initial_epoch", "epochs")


def run(
    journal: Journal,
    model: keras.Model,
    name: str,
    call: Call,
    arguments: Callable[[], Mapping[str, object]],
) -> object:
    """Makes a call of the method `name`. A newcomer enters it, or takes the job's result."""
    trainee = ModelState.of(model).trainee

    def voted(listeners: Listeners = (), replaced: Mapping[str, object] | None = None) -> object:
        result = call(listeners, replaced or {})
        journal.regrouper.vote()
        return result

    if name == "fit":
        return _fit(journal, model, voted, arguments())
    if name == "evaluate":
        return journal.record("`evaluate`", voted, trainee)
    if name == "predict" and not model.distribute_strategy.extended.has_own_data:
        return journal.record_if_small("`predict`", voted, trainee)
    journal.regrouper.has_stale_weights |= journal.is_behind and name == "train_on_batch"
    with journal.unrecorded(trainee):  # There may be millions of these.
        return voted()


def _fit(journal: Journal, model: keras.Model, call: Call, given: Mapping[str, object]) -> object:
    trainee = ModelState.of(model).trainee
    journal.note(trainee)
    if not journal.is_behind or journal.reach(_FIT):
        with contextlib.suppress(CallHasEndedError), journal.call(_FIT, trainee, True) as results:
            own = {x: given[x] for x in _TAKEN_FROM_JOB if x in given}, mismatches.shown(given)
            joinable = JoinableCall(journal, own, starts_over=rollback.is_needed_for(model))
            taken = _from_job(joinable, own[1]) if journal.is_behind else {}
            replaced = {name: each for name, each in taken.items() if each != given.get(name)}
            if joinable.starts_over:
                history = rollback.fit(joinable, model, lambda each: call(each, replaced))
            else:
                history = call((lambda fit: Entering(fit, joinable), Takeover), replaced)
            if journal.is_behind:
                raise CallHasEndedError
            results.append({name: getattr(history, name, None) for name in _OF_HISTORY})
            return history
    attributes = cast(dict[str, object], journal.skip(_FIT, trainee))
    model.history = keras.callbacks.History()
    model.history.set_model(model)
    vars(model.history).update(attributes)
    return model.history


def _from_job(joinable: JoinableCall, own: Mapping[str, str]) -> Mapping[str, object]:
    """Returns the arguments that a newcomer takes from the job. Its others must be the job's."""
    taken, theirs = cast(tuple[dict[str, object], dict[str, str]], joinable.arguments)
    for name in own.keys() - taken.keys():
        if theirs.get(name, own[name]) != own[name]:
            message = (
                f"This worker cannot join the job: it gave `fit` {own[name]} for `{name}`, and the "
                f"others gave {theirs[name]}."
            )
            raise blame(ValueError(message), "mismatch", None)
    return taken
