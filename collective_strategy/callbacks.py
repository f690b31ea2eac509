"""Keras callbacks for training on several workers."""

import os

import keras
import tensorflow as tf

from collective_strategy.keras.fit.progress import Logs

__all__ = ["EvaluateEvery"]


class EvaluateEvery(keras.callbacks.Callback):
    """Evaluates the model during `fit`, after every so many training steps.

    Give it to all workers.

    Args:
        every_n_steps: The number of steps between evaluations. They are counted from the
            optimizer's first step, so a resumed job keeps the rhythm.
        x: The data to evaluate on, in any form that `Model.evaluate` takes.
        y: The targets, if `x` does not hold them.
        log_dir: Where the chief writes TensorBoard summaries of the metrics. None writes none.
        **evaluate_arguments: Passed on to `Model.evaluate`, such as `batch_size` and `steps`.

    Attributes:
        history: A dict for each evaluation, of "step" and the metrics over all replicas.

    Raises:
        TypeError: If `every_n_steps` is not an integer.
        ValueError: If `every_n_steps` is less than 1.
    """

    def __init__(
        self,
        every_n_steps: int,
        x: object,
        y: object = None,
        *,
        log_dir: str | os.PathLike[str] | None = None,
        **evaluate_arguments: object,
    ) -> None:
        super().__init__()
        if isinstance(every_n_steps, bool) or not hasattr(every_n_steps, "__index__"):
            raise TypeError(f"`every_n_steps` must be an integer, not {every_n_steps!r}.")
        if every_n_steps < 1:
            raise ValueError(f"`every_n_steps` must be at least 1, but is {every_n_steps}.")
        self.history: list[Logs] = []
        self._every_n_steps = every_n_steps
        self._arguments = {"verbose": 0, **evaluate_arguments, "x": x, "y": y, "return_dict": True}
        self._log_dir = None if log_dir is None else os.fsdecode(log_dir)
        self._writer: tf.summary.SummaryWriter | None = None
        self._last_step: int | None = None

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if self._last_step is None:  # By now a backup has been restored.
            self._last_step = self._step()

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        before, step = self._last_step or 0, self._step()
        self._last_step = step
        if step // self._every_n_steps > before // self._every_n_steps:
            results = self._evaluate()
            self.history.append({"step": step, **results})
            self._summarize(step, results)

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = self._last_step = None

    def _step(self) -> int:
        """Returns how many batches the optimizer has been given."""
        optimizer = self.model.optimizer
        # `iterations` counts updates, which are fewer under gradient accumulation.
        return int(getattr(optimizer, "inner_optimizer", optimizer)._iterations.numpy())

    def _evaluate(self) -> Logs:
        """Evaluates the model, and puts back the epoch's metrics, which evaluation overwrites."""
        copies = [
            copy
            for metric in self.model.metrics
            for variable in metric.variables
            for copy in getattr(variable.value, "values", [variable.value])
        ]
        so_far = [copy.read_value() for copy in copies]
        results = self.model.evaluate(**self._arguments)
        for copy, value in zip(copies, so_far, strict=True):
            copy.assign(value)
        return results

    def _summarize(self, step: int, results: Logs) -> None:
        """Writes the scalar results for TensorBoard, on the chief only."""
        if self._log_dir is None or not getattr(self.model.distribute_strategy, "is_chief", True):
            return
        self._writer = self._writer or tf.summary.create_file_writer(self._log_dir)
        with self._writer.as_default(step):
            for name, value in results.items():
                if tf.convert_to_tensor(value).shape.rank == 0:
                    tf.summary.scalar(name, value)
        self._writer.flush()
