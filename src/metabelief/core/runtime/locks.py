"""Methods that threads may call at once."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

Method = TypeVar("Method", bound=Callable[..., Any])

# Apart from their objects, so that those still pickle.
_locks: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def synchronized(method: Method) -> Method:
    """Only one thread at a time runs any of an object's synchronized methods."""

    @wraps(method)
    def locked(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _locks.setdefault(self, threading.RLock()):
            return method(self, *args, **kwargs)

    return cast(Method, locked)
