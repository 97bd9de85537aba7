"""Going on from trained models with new data, which may have new words, actions and attribute values."""

from dataclasses import replace

from modeling_demogen import DemoGenProcessor
from modeling_demogen.pictures import PictureSchema
from modeling_demogen.records import InputError
from modeling_demogen.schema import Attribute, StateSchema
from modeling_demogen.seq2seq import Names, Seq2SeqModel, copy_weights, entry_names

# A difference in these changes what the weights mean, though their names and shapes may agree.
_SHAPELESS_SETTINGS = (
    *("model_type", "architecture", "activation", "pre_norm", "num_attention_heads"),
    *("max_run", "max_loop", "positions", "attribute_kinds"),
)


def extended_processor(old: DemoGenProcessor, new: DemoGenProcessor) -> DemoGenProcessor:
    """A processor that reads all that either reads. Ids may change, and `max_run` stays the old one's.

    Raises:
        InputError: The old models could not read the new states, whatever entries their tables gained.
    """
    schema: StateSchema | PictureSchema
    if old.picture_schema is not None and new.picture_schema is not None:
        schema = _same_pictures(PictureSchema(**old.picture_schema), PictureSchema(**new.picture_schema))
    elif old.reads_pictures or new.reads_pictures:
        had, has = ("pictures", "states") if old.reads_pictures else ("states", "pictures")
        raise InputError(f"the model was trained on {had}, but the new data has {has}")
    else:
        schema = _joined_states(*(StateSchema.from_dict(each.state_schema) for each in (old, new)))
    return DemoGenProcessor.from_vocabularies(
        old.words + new.words, old.symbols + new.symbols, schema, old.max_run, old.max_loop
    )


def _same_pictures(old: PictureSchema, new: PictureSchema) -> PictureSchema:
    if (old.rows, old.columns) != (new.rows, new.columns):
        raise InputError(
            f"the model's pictures have {old.rows} x {old.columns} patches, "
            f"but the new ones have {new.rows} x {new.columns}"
        )
    if old.blank != new.blank:
        raise InputError("the new pictures have another background than those that the model was trained on")
    return replace(old, cell=new.cell)


def _joined_states(old: StateSchema, new: StateSchema) -> StateSchema:
    known = [attribute.name for attribute in old.attributes]
    added = {attribute.name: attribute for attribute in new.attributes}
    if unknown := [name for name in added if name not in known]:
        raise InputError(
            f"the new data has the attribute {unknown[0]!r}, but the model has "
            f"{', '.join(known) or 'no attributes'}; an attribute can gain values, but none can be added"
        )
    if old.keeps_order != new.keeps_order:
        raise InputError("only one of the model and the new data keeps the order of a state's entities")
    agent = {name: value for name, value in old.agent.items() if new.agent.get(name) == value}
    if old.agent and new.agent and not agent:
        raise InputError(f"the model knows the agent by {old.agent}, but the new data by {new.agent}")
    attributes = [_joined_attribute(attribute, added.get(attribute.name)) for attribute in old.attributes]
    return StateSchema(attributes, agent, old.keeps_order)


def _joined_attribute(old: Attribute, new: Attribute | None) -> Attribute:
    if new is None:
        return replace(old, required=False)
    if old.kind != new.kind:
        raise InputError(
            f"the attribute {old.name!r} is {old.kind!r} in the model, but {new.kind!r} in the new data"
        )
    if old.continuous:  # its levels serve for any number
        return replace(old, required=old.required and new.required)
    values = sorted(dict.fromkeys(old.values + new.values), key=str if old.kind == "named" else float)
    return Attribute(old.name, old.kind, values, old.required and new.required, new.continuous)


def carry_over(
    old_model: Seq2SeqModel,
    old_processor: DemoGenProcessor,
    new_model: Seq2SeqModel,
    new_processor: DemoGenProcessor,
) -> None:
    """Copy every weight into `new_model`. Entries for words, actions and values go by name.

    New entries stay as initialised. What a config holds is not copied: `motions`, `start_heading` and the
    limits stay those of `new_model`.

    Raises:
        InputError: The models differ in more than their vocabularies. `new_model` is then as it was.
    """
    for name in _SHAPELESS_SETTINGS:
        was, now = (getattr(model.config, name, None) for model in (old_model, new_model))
        if was != now:
            raise InputError(f"{name} is {now!r}, but the model to start from has {was!r}")
    copy_weights(old_model, new_model, _names(old_model, old_processor), _names(new_model, new_processor))


def _names(model: Seq2SeqModel, processor: DemoGenProcessor) -> Names:
    for name, size in processor.model_sizes().items():
        if (expected := getattr(model.config, name)) != size:
            raise InputError(f"the processor has {name} {size}, but its model has {expected}")
    values = [attribute["values"] for attribute in processor.state_schema["attributes"]]
    return entry_names(model.config, processor.words, processor.symbols, values)
