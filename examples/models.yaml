# For "headrace serve --models", "headrace demo --models" and "headrace models apply".
# docs/models.md has every setting.
models:
  - name: chat                     # what a request's body.model says
    url: http://127.0.0.1:8000/v1  # vLLM, SGLang, TGI, Ollama (port 11434), or any OpenAI-compatible server
    served_name: HuggingFaceTB/SmolLM2-135M-Instruct  # what that server calls the model
    max_concurrency: auto          # finds how many calls keep the server full; or give a number
    default_max_tokens: 256        # for requests that set no limit themselves
    # api_key_env: VLLM_KEY        # if the server wants a key: the variable that holds it
