"""The certificate format and its checkers, which import no engine."""
