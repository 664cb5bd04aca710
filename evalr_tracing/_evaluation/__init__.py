"""The one evaluation path: from an `EvaluationRequest` to an `EvaluationResult`."""
