import contextlib
import hashlib
import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ._connection import Connection, Exchange, Retry
from ._endpoint import FilePath
from ._errors import (
    DeadlineExceededError,
    NotFoundError,
    ShoalError,
    StreamInterruptedError,
    UnavailableError,
    checking,
)
from ._requests import to_json
from ._streams import AsyncStream
from .v1 import batch_pb2 as pb

_PIECE_BYTES = 256 << 10
_PAGE = 100
_FIRST_POLL_SECONDS = 0.02
_SLOWEST_POLL_SECONDS = 1.0
_ONCE = Retry(attempts=1)
_TEN_MINUTES = Retry(attempts=400, max_delay=2.0)


class AsyncBatches:
    """Durable batch jobs: `AsyncClient.batches`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def submit(
        self,
        rows: FilePath | Iterable[Mapping[str, Any]],
        *,
        metadata: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> pb.Batch:
        """Starts a job from a JSONL file, or from its rows. Neither is held in memory."""
        connection = self._connection
        deadline = connection.deadline(timeout)
        with checking("metadata"):
            request = pb.CreateBatchRequest(metadata=metadata)
        with contextlib.ExitStack() as cleanup:
            if isinstance(rows, str | os.PathLike) and Path(rows).is_file():
                path = Path(rows)
            else:
                # A generator or a pipe can be read only once, and an upload may be repeated.
                folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
                path = Path(cleanup.enter_context(folder), "rows.jsonl")
                await connection.transport.offload(lambda: _spool(rows, path))
            request.input_file_id = await self._upload(path, deadline)
        return await self._create(request, deadline)

    async def get(self, job_id: str, *, timeout: float | None = None) -> pb.Batch:
        return await self._get(job_id, self._connection.deadline(timeout))

    async def wait(
        self,
        job_id: str,
        *,
        on_progress: Callable[[pb.Batch], object] | None = None,
        timeout: float | None = None,
    ) -> pb.Batch:
        """Gives the job once it is completed, failed or cancelled.

        Having found the job, it waits about ten minutes for a coordinator that goes away. The
        client's default timeout does not limit the wait, and the job goes on if `timeout` passes.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        job = await self.get(job_id, timeout=timeout)
        pause = _FIRST_POLL_SECONDS
        while True:
            if on_progress:
                on_progress(job)
            if job.ended_at:
                return job
            await self._connection.transport.sleep(max(0, min(pause, deadline - time.monotonic())))
            if time.monotonic() >= deadline:
                raise DeadlineExceededError(f"{job_id} is still {job.status} after {timeout} s")
            pause = min(2 * pause, _SLOWEST_POLL_SECONDS)
            job = await self._get(job_id, deadline, _TEN_MINUTES)

    def results(self, job_id: str, *, timeout: float | None = None) -> AsyncStream[dict[str, Any]]:
        """Streams the result or the error of each row that has finished, in input order."""
        request = pb.DownloadResultsRequest(id=job_id)
        deadline = self._connection.deadline(timeout)
        exchange = Exchange(self._connection, "Batches/DownloadResults", request, deadline)
        return AsyncStream(exchange, _RowDecoder())

    async def cancel(self, job_id: str, *, timeout: float | None = None) -> pb.Batch:
        """Stops the job, and keeps its results so far."""
        request, deadline = pb.CancelBatchRequest(id=job_id), self._connection.deadline(timeout)
        return await self._connection.call("Batches/CancelBatch", request, pb.Batch, deadline)

    async def delete(
        self, job_id: str, *, keep_input: bool = False, timeout: float | None = None
    ) -> None:
        """Deletes a job that has ended, its results, and its input unless another job names it."""
        request = pb.DeleteBatchRequest(id=job_id, with_input_file=not keep_input)
        deadline = self._connection.deadline(timeout)
        # Were only the answer lost, a repetition would report an unknown job.
        await self._get(job_id, deadline)
        with contextlib.suppress(NotFoundError):
            await self._connection.call(
                "Batches/DeleteBatch", request, pb.DeleteBatchResponse, deadline
            )

    async def _get(self, job_id: str, deadline: float, retry: Retry | None = None) -> pb.Batch:
        request = pb.GetBatchRequest(id=job_id)
        return await self._connection.call("Batches/GetBatch", request, pb.Batch, deadline, retry)

    async def _upload(self, path: Path, deadline: float) -> str:
        name = os.fsencode(path.name).decode(errors="replace")
        unreadable: list[OSError] = []

        def pieces() -> Iterator[bytes]:
            # gRPC would only log an exception. Without `last`, the server keeps nothing.
            try:
                with path.open("rb") as file:
                    while data := file.read(_PIECE_BYTES):
                        yield pb.UploadFileRequest(filename=name, data=data).SerializeToString()
                yield pb.UploadFileRequest(filename=name, last=True).SerializeToString()
            except OSError as error:
                unreadable.append(error)

        try:
            file = await self._connection.call(
                "Batches/UploadFile", pieces, pb.StoredFile, deadline
            )
        except ShoalError:
            if unreadable:
                raise unreadable[0] from None
            raise
        return file.id

    async def _create(self, request: pb.CreateBatchRequest, deadline: float) -> pb.Batch:
        call, file_id = self._connection.call, request.input_file_id
        try:
            return await call("Batches/CreateBatch", request, pb.Batch, deadline, _ONCE)
        except (UnavailableError, DeadlineExceededError) as error:
            # Perhaps only the answer was lost. No other job can have this input file.
            with contextlib.suppress(ShoalError):
                for job in await self._list(deadline):
                    if job.input_file_id == file_id:
                        return job
            raise type(error)(f"{error}; if a job was made, its input is {file_id}") from None
        except ShoalError:
            with contextlib.suppress(ShoalError):
                refused = pb.DeleteFileRequest(id=file_id)
                await call("Batches/DeleteFile", refused, pb.DeleteFileResponse, deadline, _ONCE)
            raise

    async def _list(self, deadline: float) -> list[pb.Batch]:
        jobs: list[pb.Batch] = []
        while True:
            request = pb.ListBatchesRequest(after=jobs[-1].id if jobs else "", limit=_PAGE)
            page = await self._connection.call(
                "Batches/ListBatches", request, pb.ListBatchesResponse, deadline
            )
            jobs += page.batches
            if not page.has_more:
                return jobs

    # Last, because it hides the built-in type from the rest of the class.
    async def list(self, *, timeout: float | None = None) -> list[pb.Batch]:
        """Gives every job, newest first."""
        return await self._list(self._connection.deadline(timeout))


def _spool(rows: FilePath | Iterable[Mapping[str, Any]], path: Path) -> None:
    with path.open("wb") as file:
        if isinstance(rows, str | os.PathLike):
            with open(rows, "rb") as source:
                shutil.copyfileobj(source, file)
            return
        for index, row in enumerate(rows):
            with checking(f"rows[{index}]"):
                if not isinstance(row, Mapping):
                    raise TypeError("it must be a dict; a file is given by its path")
                line = to_json(row).encode()
            file.write(line + b"\n")


class _RowDecoder:
    """A Decoder. A running job's results have gaps that fill, so a repetition may differ."""

    def __init__(self) -> None:
        self._rows = 0
        self._digest = hashlib.sha256()
        self.rewind(delivered=False)

    def rewind(self, *, delivered: bool) -> None:
        self._to_skip = self._rows
        self._skipped = hashlib.sha256()

    def decode(self, data: bytes) -> list[dict[str, Any]]:
        rows = []
        for line in pb.FileChunk.FromString(data).data.splitlines():
            if self._to_skip:
                self._to_skip -= 1
                self._skipped.update(line)
                if not self._to_skip:
                    self._check(self._skipped.digest() == self._digest.digest())
            else:
                self._rows += 1
                self._digest.update(line)
                rows.append(json.loads(line))
        return rows

    def end(self) -> None:
        self._check(not self._to_skip)

    def _check(self, same: bool) -> None:
        if not same:
            raise StreamInterruptedError("the results broke off, and have changed since")
