"""Reading manifests of format version 1, whose summaries hold `about` in place of a provenance."""

from typing import Any

from fscli.store.provenance import (
    DataRecord,
    ExtractionRecord,
    ModelRecord,
    Provenance,
    StageRecord,
    build_provenance,
)


def migrate_provenance(
    manifest: dict[str, Any], digest: str, inputs: dict[str, Provenance | None]
) -> Provenance:
    """`inputs` are by role, and None where the artifact is gone: `about` then stands in for it."""
    kind, about = manifest["kind"], manifest["summary"].get("about", {})
    record = {"digest": digest, "settings": manifest["settings"], "content": manifest["content"]}
    summary = manifest["summary"] | about
    if kind == "model":
        summary |= _infer_capabilities(about)
        record["precision"] = "bf16" if "bf16" in about["hardware"] else "fp32"
        record["device"] = "cpu" if "CPU" in about["hardware"] else "cuda"
    if kind == "features":
        name = None if "data" in inputs else about["data"]
        summary = {"name": name, "seen_classes": about.get("seen_classes")}
        summary["views"] = _count_views(about)
    if about.get("outside_weights") and kind in ("model", "features"):
        summary["frozen_model"] = {"backbone": about["backbone"], "parameters": None}
    found = {
        role: provenance or _reconstruct_input(role, manifest["inputs"][role]["digest"], manifest)
        for role, provenance in inputs.items()
    }
    if kind == "result" and next(iter(found.values())).is_cross_domain:
        summary["tuned_on_target"] = _uses_base_or_val(manifest["settings"])
    return build_provenance(kind, record, summary, found)


def _uses_base_or_val(settings: dict[str, Any]) -> bool:
    steps = set(settings["transform"].split("+"))
    return bool(settings["per_image"] or steps & {"auto", "center", "whiten"})


def _count_views(about: dict[str, Any]) -> int | None:
    settings = about.get("extraction")
    if not settings:
        return None
    crop = about["training"]["crop"] if settings["crops"] == "training" else settings["crops"]
    return {"none": 1, "shrunk": 2, "padded": 3, "reflected": 3}.get(crop, 6) * (
        1 + settings["flip"]
    )


def _infer_capabilities(about: dict[str, Any]) -> dict[str, Any]:
    return {"has_generator": about["method"] == "mfgn", "averages_views": about["method"] == "best"}


def _reconstruct_input(role: str, digest: str, manifest: dict[str, Any]) -> Provenance:
    """`about` lacks a model's lineage. `content` is `digest`, so that it pools with no other."""
    about = manifest["summary"]["about"]
    if manifest["kind"] == "model":
        data = DataRecord(name=about["train_data"], digest=digest, content=digest)
        method = about["training"].get("init") or ""
        init = ModelRecord(method=method, backbone=about["backbone"], content=digest)
        return Provenance(data=data) if role == "data" else Provenance(model=init)
    images = digest if role == "data" else manifest["summary"].get("images_id", "")
    flags = {name: about[name] for name in ("benchmark", "cropped") if name in about}
    model = None
    if "method" in about:
        training = dict(about.get("training", {}))
        parent = training.pop("init", None)
        model = ModelRecord(
            **{name: value for name, value in about.items() if name != "data"},
            settings=training,
            content=digest,
            data=DataRecord(name=about["train_data"]) if training else None,
            init=ModelRecord(method=parent, backbone=about["backbone"]) if parent else None,
            **_infer_capabilities(about),
        )
    generator = about.get("augmentation") if role == "augmented" else None
    return Provenance(
        data=DataRecord(name=about["data"], digest=images, content=images, **flags),
        model=model,
        extraction=ExtractionRecord(
            settings=about.get("extraction", {}),
            views=_count_views(about),
            seen_classes=about.get("seen_classes"),
        ),
        augmentation=StageRecord(settings=generator) if generator else None,
    )
