"""A judge and a verdict type for the tests of failure handling."""

from pydantic import BaseModel

from evalr_tracing._model.errors import JudgeUnavailableError
from evalr_tracing.testing import ScriptedJudge


class UnavailableJudge(ScriptedJudge):
    """Raises `JudgeUnavailableError` while `is_down` is true."""

    is_down, attempted = True, False

    async def answer(self, case, questions):
        if self.is_down:
            raise JudgeUnavailableError("It is down.", retry_after=0.05, attempted=self.attempted)
        return await super().answer(case, questions)


class Check(BaseModel):
    passed: bool
