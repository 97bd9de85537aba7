"""A state in words, for a model that reads only text."""

from collections.abc import Mapping

from .records import POSITION, Entity, clean_entity, fold, list_entities


def state_text(
    state: object, labels: Mapping[str, str] | None = None, short: bool = False, verbatim: bool = True
) -> str:
    """On a grid the agent, and then the others by cell. A file's own order may give the target away.

    Args:
        labels: What to call some attributes, and in which order. One that is called "" comes first, bare.
        short: Join each of those to its value, as in `x1`.
        verbatim: Keep the letter case of a value, and the zeros of "007".
    """
    entities = [_as_written(entity) if verbatim else clean_entity(entity) for entity in list_entities(state)]
    agents = int(bool(entities) and any(name in entities[0] for name in POSITION))
    described = [([e.get(name, -1) for name in POSITION], _text(e, labels or {}, short)) for e in entities]
    return ", ".join(text for _, text in [*described[:agents], *sorted(described[agents:])])


def _as_written(entity: Mapping[str, object]) -> Entity:
    cleaned = clean_entity(entity)
    texts = {
        fold(str(name)): " ".join(text.split()) for name, text in entity.items() if isinstance(text, str)
    }
    return {name: value if name in POSITION else texts.get(name, value) for name, value in cleaned.items()}


def _text(entity: Entity, labels: Mapping[str, str], short: bool) -> str:
    parts = [str(entity[name]) for name, label in labels.items() if name in entity and not label]
    parts += [f"{name}: {entity[name]}" for name in sorted(entity.keys() - labels.keys())]
    for name, label in labels.items():
        if label and (value := entity.get(name)) is not None:
            brief = value if isinstance(value, str) else f"{label}{value}"
            parts.append(brief if short else f"{label}: {value}")
    return " ".join(parts)
