"""A result of a sweep of threads and one of a run with that count alone are the same series."""

from msgspec.structs import replace

from flopwatt.schema.result import THREADS, Result
from flopwatt.schema.run import Run


def share_threads(run: Run, other: Run) -> bool:
    """Whether they have a thread count in common. Runs that record none have."""
    own, theirs = run.settings.thread_counts, other.settings.thread_counts
    return own == theirs or not set(own).isdisjoint(theirs)


def at_threads_of(new: Run, run: Run) -> Run:
    """`run` with only its results at the counts of `new`, and with options as `new` writes them.

    It is unchanged if neither is a sweep, or if they share no count.
    """
    swept = new.settings.thread_sweep
    if not (swept or run.settings.thread_sweep) or not share_threads(run, new):
        return run

    def rewritten(result: Result) -> Result:
        count = {THREADS: str(run.threads_of(result))} if swept else {}
        return replace(result, options=result.unswept_options | count)

    kept = (r for r in run.results if run.threads_of(r) in new.settings.thread_counts)
    # A result that has lost the option takes its count from the settings.
    settings = run.settings if swept else replace(run.settings, threads=new.settings.threads)
    return replace(run, settings=settings, results=tuple(map(rewritten, kept)))


def other_counts(new: Run, run: Run) -> set[int]:
    """The counts whose results `at_threads_of` leaves out."""
    shared = share_threads(run, new)
    return set(run.settings.thread_sweep) - set(new.settings.thread_counts) if shared else set()
