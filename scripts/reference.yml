# The sentences of the generated reference. After a change here, run `.venv/bin/python scripts/reference.py`.
# Links start from docs/reference/. Defaults and lists of choices are added from the code.

settings:
  Models:
    modelRoles.default: >-
      The [model](../models.md), as `PROVIDER/ID`. By default it is the suggested model of the first provider that has
      a key.
    modelRoles.smol: The model that writes sessions' titles. By default it is the session's model.
    modelRoles.review: >-
      The model for [`review` directives and `/review`](../directives.md#review), and for rules with a `question`. By
      default it is the session's model.
    defaultThinkingLevel: How hard the model thinks. By default the provider decides.
  Approvals and guards:
    tools.approvalMode: Which calls [ask first](../safety.md#approvals).
    tools.approval: A map from a tool's name to `allow`, `prompt` or `deny`, for every call of that tool.
    permissions.allow: >-
      [Permissions](../safety.md#permissions) for calls that run without asking.
    permissions.ask: Permissions for calls that ask first.
    permissions.deny: Permissions for calls that are refused.
    permissions.additionalDirectories: Folders that count as part of the project.
    permissions.readOnlyCommands: >-
      Whether [read-only commands](permissions.md#read-only-commands) run without asking, and in the terminal and
      editors those that only [edit files](permissions.md#commands-that-edit-files). By default it is on, except in
      RPC and the library.
    hooks: >-
      [Commands](../safety.md#hooks) that run at fixed points, in Claude Code's shape.
    directives.timeout: Seconds for one run of a [directive's](../directives.md) command.
    changes.watch: >-
      Whether [the system's file watcher](undo.md#what-is-kept) spares commands a scan of the project.
    sandbox.writable: More folders that a command in [the sandbox](../sandbox.md#widening-it) may write.
    sandbox.readable: Likely secrets, and parts of your home directory, that it may read.
    sandbox.env: Variables that it gets, although they are named like keys.
    sandbox.network: Whether it may use the network.
  Instructions:
    personality: The tone that the base prompt asks for.
    discovery.boundary: The directory where the [search for files](../instructions.md#places) starts.
    context.updates: How an [edited instruction file](../instructions.md#changes-during-a-conversation) is sent.
    compaction.enabled: Whether to [compact](../changes.md#compaction) without being asked.
    compaction.keepRecentTokens: The most tokens of recent messages that a compaction leaves as they are.
    skills.enabled: Whether [skills](../commands.md#skills) are loaded.
    skills.enableSkillCommands: Whether you can type a skill as a slash command.
    skills.includeSkills: The only skills to load, as names or globs. By default all are loaded.
    skills.ignoredSkills: Skills to leave out, as names or globs.
    skills.customDirectories: More folders of skills. They outrank every other place.
  Triggered rules:
    ttsr.enabled: >-
      Whether [triggered rules](../instructions.md#triggered-rules) fire. `ttsr` is Oh My Pi's name for them.
    ttsr.disabledRules: Names of rules to leave out.
    ttsr.interruptMode: The `interruptMode` of a rule that does not give its own.
    ttsr.contextMode: Whether the reply that a rule stopped stays in the conversation.
    ttsr.repeatMode: >-
      With `once`, a rule does not fire again while its text is in the conversation. With `after-gap`, it can.
    ttsr.repeatGap: With `after-gap`, the number of steps before it can fire again.
    ttsr.builtinRules: Accepted and not used. cuecard ships no rules.
  Tools and extensions:
    edit.mode: The [edit tool](../tools.md#edit-modes). By default it depends on the model.
    edit.modelVariants: A map from part of a model's name to its edit mode.
    mcpServers: >-
      [MCP servers](../mcp.md), by name.
    debug.enabled: Whether the [debugger](../tools.md#the-debugger) is offered. By default it is, if there is a `dap.json`.
    extensionSettings: Anything. Your [extensions](library.md#what-ctx-offers) read it from `ctx.settings`.
  The terminal:
    terminal.notify: How cuecard [gets your attention](../terminal.md#when-cuecard-needs-you).
    terminal.longTurn: The seconds after which a turn counts as long, so that you are told when it ends.
    terminal.title: Whether the window's title is set.
  Switching things off:
    disabledProviders: A [tool whose files](../instructions.md#switching-files-off) to leave out, or a model provider.
    disabledExtensions: >-
      An [instruction file or a section of the prompt](../instructions.md#switching-files-off), an [MCP
      server](../mcp.md#which-servers-start), the name or path of an extension, or a bundled feature.
    enabledProviders: Accepted and not used. omp needs it to load other tools' user files, which cuecard always loads.

compat:
  extraBody: Top-level fields set in each request, such as `temperature`. `null` removes one.
  thinkingStyle: >-
    `budget` sends a number of tokens in place of a named level. It applies to Anthropic and Gemini.
  thinkingLevels: The levels that the model takes. If empty, any level is sent.
  reasoningEffortMap: >-
    What to send for a level that the model lacks: `{off: low, max: high}`. Budgets on Anthropic ignore it.
  replayReasoning: Send a model its own earlier reasoning.
  requiresAlternatingRoles: Add a filler between two messages from the same side.
  requiresMistralToolIds: Make call ids nine letters and digits.
  supportsCacheControl: Send cache markers. It applies to Anthropic.
  supportsEagerToolInputStreaming: >-
    Stream long arguments as they are written. True at api.anthropic.com. It applies to Anthropic.
  supportsMultipleSystemMessages: >-
    If false, the skills catalog joins the first system message. False for the local servers, since many chat
    templates drop a second one. It applies to Chat Completions and Responses.
  supportsDeveloperRole: >-
    Send the system prompt with the role `developer`. It applies to Chat Completions and Responses.
  supportsReasoningEffort: Send the thinking level. It applies to Chat Completions and Responses.
  supportsPromptCacheKey: Send a cache key. True at api.openai.com. It applies to Chat Completions and Responses.
  supportsReasoningSummary: Ask for a summary of the reasoning. It applies to Responses.
  requiresToolsInInput: >-
    Send the tools as an `additional_tools` item, as a ChatGPT plan requires. It applies to Responses.
  maxTools: The most tools to send. It applies to Chat Completions.
  requiresReasoningContent: >-
    Put `reasoning_content` on every reply, if only empty. True for DeepSeek. It applies to Chat Completions.
  supportsUsageInStreaming: Ask for token counts. It applies to Chat Completions.
  maxTokensField: The name under which the output limit is sent. It applies to Chat Completions.
  requiresToolResultName: Name the tool in each result. It applies to Chat Completions.

limits:
  connectTimeout: Seconds to connect, including TLS and any proxy.
  stallTimeout: Seconds with no byte received. Raise it for a local model that reads a long prompt slowly.
  replyTimeout: Seconds for one reply.
  retries: How many more tries follow the first.
  retryDelay: >-
    Seconds before the first retry. It is four times as long if the server is overloaded or limits your rate. The wait
    doubles up to 30 seconds, and is shortened at random by up to a quarter.

findings:
  cut: >-
    It is an error if Codex, started in some directory, would reach its limit of 32,768 bytes and drop the rest. The
    finding names the lost headings. Bytes are counted as the files are checked out, so CRLF matters. Passing
    Windsurf's limit of 12,000 characters is a warning.
  never-read: >-
    This warning means that the agent gets less than nine tenths of an `AGENTS.md`, by any link, import or copy. It is
    also given for another tool's file, if the agent gets nothing else from that directory, and for a file at the root
    whose name is in the wrong case. `--fix` corrects the case, or adds an import to `CLAUDE.md` or `GEMINI.md` unless
    that would send text twice. It creates a nested `CLAUDE.md` only where one above already hides `AGENTS.md`.
  sent-twice: >-
    This warning means that, at the start, the agent repeats all of a file's text, or at least half of it and 400
    characters.
  broken-import: >-
    A missing file is an error. It is a warning if the file exists but is too deep, or has an ending that Claude Code
    does not import, such as `.mdc`. `--fix` rewrites a path that was written from the root instead of from the
    importing file.
  broken-link: It is an error for a symbolic link, and a warning for a Markdown link.
  unreadable: This error is also given for a file that is over 4 MiB, or is not a regular file.
  bad-front-matter: >-
    It is an error if it is unclosed or doubled, or has an impossible `alwaysApply` or `trigger`. It is a warning if `
    #` cuts a description short, or if a Claude Code rule has `globs`, which `--fix` renames to `paths`.
  dead-rule: >-
    It is an error if the tool whose folder holds the rule never sends it. It is a warning if that rests on
    documentation, if the rule is empty, or if it does not say when it applies. `--fix` renames the file as it does
    for `misplaced`.
  unmatched-glob: >-
    This warning means that none of a rule's globs matches, or that one names a directory that is not there. In a
    Claude Code rule, `--fix` drops a leading `./`.
  bad-skill: >-
    This warning covers the YAML of a `SKILL.md`, and its `name`, `description` and `compatibility`. `--fix` quotes a
    one-line value that is not valid YAML.
  hidden-template: This error means that a `SYSTEM.md` in the same directory or above outranks a `SYSTEM_TEMPLATE.md`.
  pasted-render: >-
    This error means that a `SYSTEM_TEMPLATE.md` has its date, paths and tools frozen. Start from `cuecard template`
    instead.
  assertion: This error comes from your own [assertions](../ci.md#assertions).
  stale-reference: >-
    It is a warning, and is explained [below](#stale-references). If git says that the file was renamed, `--fix`
    writes the new path.
  misplaced: >-
    This warning is given for `.claude/skills/NAME.md`, for a skill one folder too deep, and for `.cursor/NAME.mdc`,
    among others. `--fix` moves a single file, unless another instruction file names or links to it, or its own
    relative links would break.
  drifted-copy: >-
    This note means that two tools' files in one directory share seven tenths of their text, and differ in the rest.
    Differences in tools' names, link targets and formatting do not count.
  not-imported: >-
    This note is given when an `AGENTS.md`, `CLAUDE.md`, `GEMINI.md` or `QWEN.md` tells the agent always to read that
    document. Only English wording is recognised.
  violation: >-
    It is found only with `--changes`. It is an error, or a warning if the [directive](../directives.md) has
    `level=warn`.
  bad-directive: It is an error.
  idle-directive: It is a note, which is given for a glob that matches no file, for example.
  not-run: >-
    With `--changes`, it is a note if `--run` or `--review` was not given, or if a file under a `protect` with `except=`
    has changed. It is an error if a check that one of those flags asked for could not run. Otherwise it has the
    directive's level.
  broken-guard: >-
    It is an error, which is also given if a single deny or ask [permission](../safety.md#permissions) cannot be read.
  idle-guard: >-
    It is a note. Examples are `Write(PATTERN)` under `allow`, braces in a path, a misspelt tool, and an allow entry
    that a deny or ask entry covers.
  hook-invalid: This error means that a [hook's](../safety.md#hooks) entry or file cannot be read, so it is not in force.
  hook-script: >-
    It is an error, but only a note if the script lies outside the project, in `node_modules` or in a virtual
    environment.
  hook-matcher: This note is given for a matcher that names no tool, such as `bash` or `Bash(git *)`.
  hook-variable: This note is given for `$CLAUDE_FILE_PATHS`, for example.

environment:
  cuecard itself:
    CUECARD_HOME: Moves `~/.cuecard`.
    CUECARD_ETC: Names a further folder of [an administrator's files](permissions.md#an-administrators-files).
    CUECARD_DEBUG: Shows the traceback of an internal error.
    CUECARD_HOOK: >-
      cuecard sets it to 1 for a [hook](../safety.md#hooks). While it is set, `cuecard hook` does nothing, so that no check
      runs twice.
    CUECARD_SANDBOX: cuecard sets it to 1 for a command in [the sandbox](../sandbox.md).
    HOME PATH TMPDIR: Give your home directory, the folders of programs, and the folder for temporary files.
    XDG_CONFIG_HOME: Moves the user files of git and OpenCode.
    CDPATH: If it is set, cuecard does not assume where a `cd` in a command leads.
    GIT_CONFIG_COUNT GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_NOSYSTEM: >-
      Choose git's settings, as they do for git.
  Models:
    ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL: >-
      The key, a bearer token in its place, and the address of `anthropic`.
    ANTHROPIC_CUSTOM_HEADERS: >-
      More headers for `anthropic`, with one `Name: value` on each line. A key that spans workspaces needs
      `anthropic-workspace-id: ID` here.
    OPENAI_API_KEY OPENAI_BASE_URL: The key and the address of `openai`. The address includes `/v1`.
    CUECARD_CHATGPT_ISSUER CUECARD_CHATGPT_BASE_URL: >-
      Replace the addresses of the sign-in and of the API for `chatgpt`.
    GEMINI_API_KEY GOOGLE_API_KEY GOOGLE_GEMINI_BASE_URL GEMINI_BASE_URL GOOGLE_BASE_URL: >-
      The key and the address of `google`. Unless the address names a version, `/v1` is used, or `/v1beta` for
      `-latest`, `-preview` and `-exp` ids.
    OPENROUTER_API_KEY OPENROUTER_BASE_URL: The key and the address of `openrouter`. The address includes `/v1`.
    DEEPSEEK_API_KEY DEEPSEEK_BASE_URL: The key and the address of `deepseek`.
    GROQ_API_KEY GROQ_BASE_URL: The key and the address of `groq`.
    MISTRAL_API_KEY MISTRAL_BASE_URL: The key and the address of `mistral`. The address includes `/v1`.
    XAI_API_KEY XAI_BASE_URL: The key and the address of `xai`. The address includes `/v1`.
    OLLAMA_API_KEY OLLAMA_BASE_URL OLLAMA_HOST: >-
      An optional key for `ollama`, and its address in place of 127.0.0.1:11434.
    LLAMA_CPP_API_KEY LLAMA_CPP_BASE_URL: An optional key for `llama.cpp`, and its address in place of 127.0.0.1:8080.
    LM_STUDIO_API_KEY LM_STUDIO_BASE_URL: An optional key for `lmstudio`, and its address in place of 127.0.0.1:1234.
    VLLM_API_KEY VLLM_BASE_URL: An optional key for `vllm`, and its address in place of 127.0.0.1:8000.
  Clouds:
    AWS_REGION AWS_DEFAULT_REGION: The region of `bedrock`.
    AWS_BEARER_TOKEN_BEDROCK: A key for `bedrock`, which needs no extra.
    AWS_PROFILE AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN: >-
      Credentials for `bedrock`, with the extra of that name. AWS's library reads its other usual variables too.
    AWS_ENDPOINT_URL_BEDROCK_RUNTIME ANTHROPIC_BEDROCK_BASE_URL: Another address for `bedrock`.
    GOOGLE_CLOUD_PROJECT ANTHROPIC_VERTEX_PROJECT_ID: >-
      The project of `vertex`. In this pair and the next two, Claude prefers the second variable and Gemini the first.
    GOOGLE_CLOUD_LOCATION CLOUD_ML_REGION: The location of `vertex`, which is `global` by default.
    GOOGLE_VERTEX_BASE_URL ANTHROPIC_VERTEX_BASE_URL: Another address for `vertex`.
    CLOUDSDK_AUTH_ACCESS_TOKEN: A token for `vertex`, which needs no extra.
    AZURE_OPENAI_ENDPOINT: The address of `azure`.
    AZURE_OPENAI_AD_TOKEN AZURE_OPENAI_API_KEY: A token or a key for `azure`.
  The network:
    HTTPS_PROXY HTTP_PROXY ALL_PROXY NO_PROXY: >-
      Choose a [proxy](../models.md#proxies-and-certificates). They may be in lower case, which wins.
    SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE SSL_CERT_DIR: Replace the system's certificate authorities.
  The terminal:
    VISUAL EDITOR: The editor that the terminal opens. The default is `vi`.
    PAGER LESS: The pager for a long diff, which is `less` by default, and its options.
    NO_COLOR: Turns styling off.
    TERM XTERM_VERSION TMUX: Tell cuecard what the terminal can do, and whether notifications must pass through tmux.
    DISPLAY WAYLAND_DISPLAY SSH_CONNECTION BROWSER: >-
      Decide how text is copied to the clipboard, and whether a browser is opened for a sign-in.
  Other tools' files:
    CLAUDE_CONFIG_DIR CODEX_HOME GEMINI_CLI_HOME: >-
      Move those tools' user directories, as they do for the tools themselves.
    OMP_PROFILE PI_PROFILE PI_CODING_AGENT_DIR PI_CONFIG_DIR: Move [Oh My Pi's directory](../moving.md#profiles).
    CLAUDE_CODE_DISABLE_CLAUDE_MDS CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD GEMINI_SYSTEM_MD COPILOT_CUSTOM_INSTRUCTIONS_DIRS PI_CONFIG_FILES OPENCODE_CONFIG OPENCODE_CONFIG_DIR OPENCODE_CONFIG_CONTENT OPENCODE_DISABLE_PROJECT_CONFIG OPENCODE_DISABLE_CLAUDE_CODE OPENCODE_DISABLE_CLAUDE_CODE_PROMPT: >-
      Change only the [predictions](other-agents.md) of what that agent loads.
  The sandbox:
    XDG_CACHE_HOME PIP_CACHE_DIR UV_CACHE_DIR npm_config_cache BUN_INSTALL_CACHE_DIR CARGO_HOME GOCACHE GOMODCACHE GRADLE_USER_HOME: >-
      Tell [the sandbox](../sandbox.md) where your tools' caches are.
    PYENV_ROOT UV_PYTHON_INSTALL_DIR VIRTUAL_ENV CONDA_PREFIX NVM_DIR RUSTUP_HOME JAVA_HOME GOROOT: >-
      Tell it where your toolchains are, so that commands can read them.
    AWS_SHARED_CREDENTIALS_FILE GOOGLE_APPLICATION_CREDENTIALS KUBECONFIG NETRC: >-
      Name files of credentials, which it hides.

# Strings in the source that look like variables, but that cuecard only sets for other programs, or that are none.
not read: >-
  AUTO_MERGE CHERRY_PICK_HEAD FETCH_HEAD MERGE_HEAD REVERT_HEAD SANDBOX_HEAD ISSUE_TEMPLATE CLAUDE_ENV_FILE
  CLAUDE_PLUGIN_DATA CLAUDE_PLUGIN_ROOT CLAUDE_PROJECT_DIR CLAUDE_SESSION_ID CLAUDE_SKILL_DIR
  FINISH_REASON_UNSPECIFIED MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE MAX_TOKENS UNEXPECTED_TOOL_CALL GCM_INTERACTIVE
  GH_PAGER GIT_ALLOW_PROTOCOL GIT_DIR GIT_FLUSH GIT_INDEX_FILE GIT_OPTIONAL_LOCKS GIT_PAGER GIT_TERMINAL_PROMPT
  GIT_OBJECT_DIRECTORY GIT_WORK_TREE LC_ALL SSH_ASKPASS SSH_ASKPASS_REQUIRE
