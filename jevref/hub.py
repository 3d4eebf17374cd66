"""The two calls that jevref makes to the Hugging Face Hub, with their failures put plainly."""

import errno
import glob
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partialmethod
from pathlib import Path

from jevref.errors import CheckpointError, first_line


def list_files(
    repository: str, revision: str | None, prefer_cached: bool
) -> tuple[Path, list[str]]:
    """The cache's folder for a revision, which is named after its commit, and the files in it.

    A commit that was seen before needs no network; nor does a branch when the hub is out of reach.
    """
    import huggingface_hub  # slow to import, and a folder has no use for it

    with _explained(repository):
        if prefer_cached:
            with suppress(huggingface_hub.errors.RevisionResolutionError):
                known = huggingface_hub.resolve_revision(
                    repository, revision=revision, local_files_only=True
                )
                revision = known.resolved
        # Asking for no files leaves the listing of the whole commit in the cache.
        with _unannounced() as no_bar:
            snapshot = Path(
                huggingface_hub.snapshot_download(
                    repository, revision=revision, allow_patterns=[], tqdm_class=no_bar
                )
            )
        try:
            tree = huggingface_hub.get_cached_repo_tree(repository, revision=snapshot.name)
        except huggingface_hub.errors.CachedRepoTreeNotFoundError:
            # Offline, with a cache that another library filled file by file.
            files = [path for path in snapshot.rglob("*") if path.is_file()]
            return snapshot, [path.relative_to(snapshot).as_posix() for path in files]
    return snapshot, [file.path for file in tree]


def download(repository: str, commit: str, files: Sequence[str]) -> None:
    import huggingface_hub

    with _explained(repository):
        patterns = [glob.escape(file) for file in files]
        huggingface_hub.snapshot_download(repository, revision=commit, allow_patterns=patterns)


@contextmanager
def _unannounced() -> Iterator[type]:
    """Mutes the client's warning that no file matched, and gives a progress bar that is off."""
    from huggingface_hub.utils.tqdm import tqdm

    def other_news(record: logging.LogRecord) -> bool:
        return not record.getMessage().startswith("No files matched")

    logger = logging.getLogger("huggingface_hub._snapshot_download")
    logger.addFilter(other_news)
    try:
        yield type("NoBar", (tqdm,), {"__init__": partialmethod(tqdm.__init__, disable=True)})
    finally:
        logger.removeFilter(other_news)


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    from huggingface_hub import constants, errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise CheckpointError(
            f"{repository} is gated. Accept its terms on the hub, then run `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise CheckpointError(f"{repository} has no such revision. Check it on the hub.") from error
    except errors.RepositoryNotFoundError as error:
        raise CheckpointError(
            f"{repository} is neither a folder nor a repository on the hub. Check the spelling; "
            "for a private one, run `hf auth login`."
        ) from error
    except Exception as error:  # the client's transport errors differ between its versions
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise CheckpointError(
                f"The disk is full: {repository} does not fit in {constants.HF_HUB_CACHE}. "
                "Free some space, or set HF_HOME to a folder on another disk."
            ) from error
        raise CheckpointError(
            f"{repository} is not a folder, and cannot be fetched from the hub "
            f"({first_line(error.__cause__ or error)}). Check the name and the connection, "
            "or give a folder that holds the model."
        ) from error
