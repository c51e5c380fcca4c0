"""What every estimator's model file starts with."""

from numbers import Integral
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from fmkit import __version__
from fmkit.formats.files import PathLike
from fmkit.formats.model_file import write_model
from fmkit.kernels.threads import thread_count
from fmkit.model.model import Model
from fmkit.solvers.fitting import Fit


class Fitted(BaseEstimator):
    """An estimator that keeps a `Fit` and can save it."""

    _fit: Fit

    @property
    def _model(self) -> Model:
        if not hasattr(self, "_fit"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fit.model

    @property
    def _threads(self) -> int:
        return thread_count(self.n_jobs)

    def _new_seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    def _keep(self, result: Fit) -> None:
        self._fit, self.solver_, self.history_ = result, result.solver, result.history
        self.n_iter_, self.best_iter_ = len(result.history), result.best_iter

    def _trimmed(self) -> Self:
        """Without the spare features that `partial_fit` keeps for new ids."""
        return self

    def _content(self) -> dict[str, Any]:
        """What the subclass saves beside the fit."""
        raise NotImplementedError

    def _restore(self, content: dict[str, Any], result: Fit) -> Self:
        raise NotImplementedError

    def save(self, path: PathLike) -> None:
        """Write the model file, which `fmkit.load` opens. An existing file is replaced only on success."""
        saved, settings = self._trimmed(), self.get_params(deep=False)
        if not isinstance(self.random_state, Integral):
            settings["random_state"] = None
        # A user's own subclass is saved as the class that it extends.
        name = next(kind.__name__ for kind in type(self).__mro__ if kind.__module__.startswith("fmkit."))
        content = {"estimator": name, "fmkit": __version__, "settings": settings}
        write_model(path, content | saved._content() | vars(saved._fit) | {"model": saved._model.state()})

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> Self:
        values: Any = {name: content[name] for name in Fit.__dataclass_fields__}
        known = set(cls._get_param_names())
        estimator = cls(**{name: value for name, value in content["settings"].items() if name in known})
        return estimator._restore(content, Fit(**values | {"model": Model.from_state(content["model"])}))
