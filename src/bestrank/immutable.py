"""Records that cannot be changed once they are made, down to their lists and dicts."""

from typing import Any, NoReturn

from pydantic import BaseModel

from bestrank.errors import InputError


def refuse_change(*_: Any, **__: Any) -> NoReturn:
    raise InputError(
        "A frozen design cannot be changed. Change the params and run those, which makes a new run. "
        "To only look, put the other value in a variable of your own."
    )


class Immutable(BaseModel):
    __setattr__ = __delattr__ = refuse_change

    def model_post_init(self, _: Any) -> None:
        vars(self).update({name: _locked(value) for name, value in vars(self).items()})


class _List(list[Any]):
    append = clear = extend = insert = pop = remove = reverse = sort = refuse_change
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse_change

    def __reduce__(self) -> tuple[Any, ...]:  # a copy is an ordinary list
        return list, (list(self),)


class _Dict(dict[Any, Any]):
    clear = pop = popitem = setdefault = update = refuse_change
    __setitem__ = __delitem__ = __ior__ = refuse_change

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _locked(value: Any) -> Any:
    if type(value) is dict:
        return _Dict({key: _locked(item) for key, item in value.items()})
    if type(value) is list:
        is_flat = {list, dict}.isdisjoint(map(type, value))  # as token ids are, by the million
        return _List(value if is_flat else map(_locked, value))
    return value
