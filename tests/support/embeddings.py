"""OpenAI's Embeddings API in front of a function, as a handler for `Server`."""


def serve_embeddings(embed):
    """It counts 500 tokens a text, and lists the vectors last first, as their `index` allows."""

    def handler(request):
        assert (request.path, request.json["encoding_format"]) == ("/v1/embeddings", "float")
        texts = request.json["input"]
        data = [{"index": at, "embedding": list(map(float, each))} for at, each in enumerate(embed(texts))]
        tokens = 500 * len(texts)
        return {"data": data[::-1], "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}

    return handler
