"""List the NVIDIA GPUs that CUDA may see, from what nvidia-smi prints."""

import os
import re
from dataclasses import dataclass

from benchbook._core.programs import output_of

# A line of `nvidia-smi -L`. A card's MIG (Multi-Instance GPU) devices are listed below it:
#   GPU 0: NVIDIA H100 (UUID: GPU-...)
#     MIG 1g.10gb     Device  0: (UUID: MIG-...)
_LISTED_DEVICE = re.compile(r"^\s*(.*)\(UUID: ([^)]+)\)", re.MULTILINE)
_UNNAMED_MIG_DEVICE = "A MIG device"


@dataclass(frozen=True)
class _Card:
    index: str
    uuid: str
    description: str


def visible_devices() -> list[str]:
    """A description of each device, in the order that ``CUDA_VISIBLE_DEVICES`` gives."""
    cards = _cards()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return [card.description for card in cards]

    device_ids = [part.strip() for part in visible.split(",") if part.strip()]
    descriptions = []
    for device_id in device_ids:
        if device_id.startswith("MIG-"):
            description = _describe_mig_device(device_id, cards)
        else:
            description = _describe_card(device_id, cards)
        if description is None:
            break  # CUDA ignores an id that it does not know, and all that follow.
        descriptions.append(description)
    return descriptions


def _cards() -> list[_Card]:
    cards = []
    for index, uuid, name, capability, driver in _query("compute_cap", "driver_version"):
        cards.append(_Card(index, uuid, f"{name} (capability {capability}, driver {driver})"))
    if cards:
        return cards
    # Drivers before 510 refuse a query for the capability.
    for index, uuid, name, driver in _query("driver_version"):
        cards.append(_Card(index, uuid, f"{name} (driver {driver})"))
    return cards


def _query(*more_fields: str) -> list[list[str]]:
    """A row for each card: its index, UUID and name, and then the other fields."""
    fields = ["index", "uuid", "name", *more_fields]
    output = output_of("nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader")
    rows = [line.split(", ") for line in output.splitlines()]
    return [row for row in rows if len(row) == len(fields)]


def _describe_card(card_id: str, cards: list[_Card]) -> str | None:
    """The first card that has this index, or whose UUID starts with this text."""
    for card in cards:
        if card.index == card_id or card.uuid.startswith(card_id):
            return card.description
    return None


def _describe_mig_device(device_id: str, cards: list[_Card]) -> str | None:
    location = _locate_mig_device(device_id)
    if location is None:
        return None
    name, card_id = location
    card = _describe_card(card_id, cards)
    return f"{name} of {card}" if card else None


def _locate_mig_device(device_id: str) -> tuple[str, str] | None:
    """The MIG device's name, and the UUID of the card that it is a part of."""
    if device_id.startswith("MIG-GPU-"):  # The older format: the card's UUID, and two numbers.
        card_uuid = device_id.removeprefix("MIG-").partition("/")[0]
        return _UNNAMED_MIG_DEVICE, card_uuid

    listing = output_of("nvidia-smi", "-L")
    if "UUID: MIG-" not in listing:
        # Listing MIG devices takes a right that a container may lack, so take the first card.
        return _UNNAMED_MIG_DEVICE, "GPU-"

    card_uuid = ""
    for label, uuid in _LISTED_DEVICE.findall(listing):
        if uuid.startswith("GPU-"):
            card_uuid = uuid
        elif uuid.startswith(device_id):
            name = " ".join(label.split()[:2])
            return name, card_uuid
    return None
