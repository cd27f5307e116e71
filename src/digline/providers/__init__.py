"""Model providers: `anthropic`, `openai` and `bedrock` here, and others from their own packages."""

from digline.providers.registry import Provider, hookimpl

__all__ = ["Provider", "hookimpl"]
