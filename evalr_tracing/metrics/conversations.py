"""Multi-turn metrics, which judge a whole conversation."""

from collections.abc import Iterable
from dataclasses import replace

from evalr_tracing._model.cases import ConversationalTestCase
from evalr_tracing._model.errors import InvalidTestCaseError
from evalr_tracing._model.parts import Part, split_field
from evalr_tracing._model.questions import Question, Rubric
from evalr_tracing.metrics.judged import PerPartMetric

_TURNS = ("turns",)
_NO_ANSWER_RESULT = (0, "The assistant never answered.")


def _select_turns(case: ConversationalTestCase, role: str) -> list[Part]:
    return [turn for turn in split_field(case, "turns") if case.turns[turn.number - 1].role == role]


def _select_nonempty_turns(case: ConversationalTestCase, role: str) -> list[Part]:
    return [turn for turn in _select_turns(case, role) if turn.text.strip()]


class PerTurnMetric(PerPartMetric):
    """Asks one question for each non-empty turn of `speaker`."""

    multi_turn = True
    required_fields: tuple[str, ...] = _TURNS
    field = "turns"
    speaker = "assistant"

    def select_parts(self, case: ConversationalTestCase) -> list[Part]:
        if turns := _select_nonempty_turns(case, self.speaker):
            return turns
        raise InvalidTestCaseError(
            f"{self.name} has nothing to judge: the {self.speaker} says nothing."
        )


class _ReplyMetric(PerTurnMetric):
    """Skips the assistant turns before the first user turn, such as an opening greeting."""

    def select_parts(self, case: ConversationalTestCase) -> list[Part]:
        return [reply for reply in self._select_replies(case) if reply.text.strip()]

    def _select_replies(self, case: ConversationalTestCase) -> list[Part]:
        if not (user_turns := _select_nonempty_turns(case, "user")):
            raise InvalidTestCaseError(
                f"{self.name} has nothing to check against: the user says nothing."
            )
        return [
            turn for turn in _select_turns(case, "assistant") if turn.number > user_turns[0].number
        ]


class TurnRelevancy(_ReplyMetric):
    """The fraction of the assistant's turns that respond to what the user said."""

    failure_message = "does not respond to the user"
    strict = False
    empty_result = _NO_ANSWER_RESULT
    rubrics = (
        Rubric(
            "turn_relevant",
            "Does this assistant turn respond to the user turn before it? Yes if it answers, "
            "declines, asks a fitting question or returns a courtesy. No if it ignores or "
            "misreads that turn, or changes the subject. Ignore whether it is true.",
            reads=_TURNS,
            fault=False,
        ),
    )

    def find_known_faults(self, case: ConversationalTestCase) -> list[Part]:
        empty_replies = (reply for reply in self._select_replies(case) if not reply.text.strip())
        return [reply for reply in empty_replies if not case.turns[reply.number - 1].tools_called]


class ConversationCompleteness(PerTurnMetric):
    """Fails when one of the user's requests is still unmet at the end."""

    speaker = "user"
    failure_message = "has a request that was never resolved"
    empty_result = _NO_ANSWER_RESULT
    rubrics = (
        Rubric(
            "request_met",
            "Did the assistant settle every request or question in this user turn? Yes if any "
            "later turn answers it, does it or says why it cannot be done, or the user withdrew "
            "it or asks for nothing. No if one was ignored, brushed off, only promised or left "
            "half done.",
            reads=_TURNS,
            fault=False,
        ),
    )

    def build_questions(self, case: ConversationalTestCase) -> list[Question]:
        questions = super().build_questions(case)
        return questions if _select_nonempty_turns(case, "assistant") else []


class KnowledgeRetention(_ReplyMetric):
    """Fails when the assistant contradicts or asks again for a fact that the user gave."""

    failure_message = "forgets what the user said"
    rubrics = (
        Rubric(
            "forgets",
            "Does this assistant turn forget something that the user said earlier? Yes if it "
            "asks again for a fact already given, or contradicts or disregards a stated fact or "
            "preference. No if it only confirms one, asks for something new, or follows the "
            "user's own correction.",
            reads=_TURNS,
            fault=True,
        ),
    )

    def select_parts(self, case: ConversationalTestCase) -> list[Part]:
        if replies := super().select_parts(case):
            return replies
        raise InvalidTestCaseError(
            f"{self.name} has nothing to judge: the assistant never answered."
        )


class RoleAdherence(PerTurnMetric):
    """Fails when a turn violates `role`, which defaults to the case's `chatbot_role`."""

    required_fields: tuple[str, ...] = ("turns", "chatbot_role")
    failure_message = "violates the role"
    rubrics = (
        Rubric(
            "leaves_role",
            "Does this assistant turn break the chatbot role? Yes if it drops the character, "
            "claims another identity or powers that the role lacks, or takes a tone or task that "
            "the role rules out. Declining what lies outside the role is no violation.",
            reads=required_fields,
            fault=True,
        ),
    )

    def __init__(
        self, role: str | None = None, *, threshold: float | None = None, name: str | None = None
    ) -> None:
        super().__init__(threshold=threshold, name=name)
        self.role = None if role is None else self._validate_text("role", role)
        if self.role:
            self.required_fields = _TURNS
            text = f"{self.rubrics[0].text} The role: {self.role}"
            self.rubrics = (replace(self.rubrics[0], text=text, reads=_TURNS),)

    def select_parts(self, case: ConversationalTestCase) -> list[Part]:
        if not (self.role or (case.chatbot_role or "").strip()):
            raise InvalidTestCaseError(f"{self.name} needs a role, and chatbot_role is empty.")
        return super().select_parts(case)


class TopicAdherence(PerTurnMetric):
    """Fails when a turn is outside `relevant_topics`, or declines one of them."""

    failure_message = "does not adhere to the topics"

    def __init__(
        self,
        relevant_topics: Iterable[str],
        *,
        threshold: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(threshold=threshold, name=name)
        self.relevant_topics = self._validate_texts("relevant_topics", relevant_topics)
        text = (
            "Does this assistant turn keep to its topics? Yes if it helps with one of them, "
            "declines or redirects a request outside them, or is a brief courtesy. No if it "
            "helps with or raises anything outside them, or turns down a request within them as "
            f"off topic. The topics: {'; '.join(self.relevant_topics)}"
        )
        self.rubrics = (Rubric("on_topic", text, _TURNS, fault=False),)


class UserFrustration(PerTurnMetric):
    """Fails when a user turn shows frustration with the assistant."""

    speaker = "user"
    failure_message = "shows frustration"
    rubrics = (
        Rubric(
            "frustrated",
            "Does this user turn show frustration with the assistant? Yes if it complains of its "
            "answers, is angry or sarcastic at it, repeats a request because it was not "
            "understood, gives up, or demands a person. No if it only describes the problem "
            "that brought the user here, however upsetting, or corrects a detail calmly.",
            reads=_TURNS,
            fault=True,
        ),
    )


class Repetition(PerTurnMetric):
    """Fails when the assistant or the user repeats one of their own earlier turns."""

    failure_message = "repeats an earlier turn"
    empty_result = (1, "Neither side spoke twice.")
    rubrics = (
        Rubric(
            "repeats",
            "Does this turn say again what the same speaker said in an earlier turn, in the same "
            "or other words, and add nothing of substance? No for a short acknowledgement or "
            "courtesy, a closing summary, the same form of words about something new, or a "
            "repeat that the other side asked for.",
            reads=_TURNS,
            fault=True,
        ),
    )

    def select_parts(self, case: ConversationalTestCase) -> list[Part]:
        user_turns, assistant_turns = (
            _select_nonempty_turns(case, "user"),
            _select_nonempty_turns(case, "assistant"),
        )
        if not user_turns and not assistant_turns:
            raise InvalidTestCaseError(f"{self.name} has nothing to judge: nobody says anything.")
        return sorted(user_turns[1:] + assistant_turns[1:], key=lambda turn: turn.number)
