"""What `help()` shows of a class's settings."""

import dataclasses
import inspect
import pydoc

import pytest

import jaxrl
from jaxrl._checks.fields import Count, Fraction
from jaxrl.core.description import Description
from jaxrl.core.settings import settings_of


@dataclasses.dataclass(frozen=True)
class Base(Description):
    """A base.

    Attributes:
        width, height: In cells,
            at least one.
        rate: Of the base.
    """

    width: Count = jaxrl.static()
    height: Count = 2
    rate: Fraction = 0.5


@dataclasses.dataclass(frozen=True)
class Child(Base):
    """A child.

    Attributes:
        rate: Of the child.
    """

    rate: float = 2.0
    layers: tuple[Count, ...] = ()


def test_a_docstring_lists_inherited_settings_with_their_defaults():
    assert inspect.getdoc(Child).splitlines() == [
        "A child.",
        "",
        "Attributes:",
        "    width (required, static): In cells, at least one.",
        "    height (default 2): In cells, at least one.",
        "    rate (default 2.0): Of the child.",
        "    layers (default ())",
    ]


def test_a_signature_has_plain_types_and_the_limits_still_hold():
    assert str(inspect.signature(Child)) == (
        "(width: int, height: int = 2, rate: float = 2.0, layers: tuple[int, ...] = ()) -> None"
    )
    assert Child(1, rate=3).rate == 3  # it has declared that one anew, without limits
    for name, value in (("height", 0), ("layers", (0,))):
        with pytest.raises(ValueError, match=f"{name} must be greater than or equal to 1"):
            Child(1, **{name: value})


def test_no_public_name_shows_pydantics_objects():
    values = [getattr(jaxrl, name) for name in jaxrl.__all__]
    values += [getattr(x, name) for x in filter(inspect.ismodule, values) for name in x.__all__]
    texts = {x: pydoc.plain(pydoc.render_doc(x)) for x in values if callable(x)}
    assert [x for x, text in texts.items() if "FieldInfo" in text or "Annotated[" in text] == []


@pytest.mark.parametrize("name", jaxrl.agents.AGENTS)
def test_every_setting_of_an_agent_is_explained(name):
    cls = jaxrl.agents.AGENTS[name]
    assert [x.name for x in settings_of(cls) if not x.meaning] == []
    assert f"gamma (default {cls.gamma})" in pydoc.render_doc(cls)
