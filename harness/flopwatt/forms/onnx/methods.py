"""How an fp32 model gets to another precision on a target. The main process imports this."""

from flopwatt.core.plan.form import missing_precision
from flopwatt.core.plan.records import Target
from flopwatt.schema.errors import UserError

# What an fp32 model can be run in, by a runtime's switch or by a conversion.
PRECISIONS = ("tf32", "fp16", "bf16", "int8")


def checked(model: str, own: str, asked: tuple[str, ...]) -> tuple[str, ...]:
    """The precisions to run a model in. Raises `UserError` for one that it cannot get to."""
    for precision in asked:
        if precision != own and not (own == "fp32" and precision in PRECISIONS):
            raise UserError(
                f"{model} is in {own}, and no runtime converts that to {precision}.",
                f"Leave the precision out, or export the model in {precision}.",
            )
    return asked or (own,)


def method_of(precision: str, target: Target, *, calibrated: bool) -> str | None:
    """`options.conversion`. None where the runtime converts by itself, or where nothing can."""
    if precision not in target.device.precisions:
        return None
    offered = target.device.conversions.get(precision, ())
    return next((method for method in offered if calibrated or method != "static"), None)


def refusal_of(precision: str, target: Target, *, calibrated: bool) -> str | None:
    """Why an fp32 model cannot run in that precision there, if that is known beforehand."""
    if reason := missing_precision(precision, target):
        return reason
    if precision != "int8" or method_of(precision, target, calibrated=calibrated):
        return None
    if target.device.conversions.get(precision):
        return f"{target.name} takes only static int8; give --samples to calibrate it"
    return f"{target.name} has no quantiser; give a quantised file with --variant"
