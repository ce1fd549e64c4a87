"""riffer-rig, from its documentation and source: every `AGENTS.md` from `/` down, just as it is."""

from cuecard.other_agents.predictions.agent import SimulatedAgent
from cuecard.other_agents.predictions.options import Settings


class Riffer(SimulatedAgent):
    title = "riffer"
    reads = ("AGENTS.md",)

    def start(self) -> None:
        environment, home = self.environment, self.environment.user("riffer")
        layers = self.settings(home, "settings.json"), self.settings(environment.cwd, ".riffer/settings.json")
        off = "--no-agents-md" if self.args.has("--no-agents-md") else ""
        if "agents_md" in Settings(layers).gathered("extensions", "disabled"):
            off = "extensions.disabled"
        has_code = self.find(home, "rig.rb") or self.find(environment.cwd, ".riffer/rig.rb")
        self.not_modelled("rig.rb", not self.args.has("--no-extensions") and has_code)
        for directory in dict.fromkeys((home, *environment.ancestors)):
            path = self.find(directory, "AGENTS.md")
            reason = "the global file" if directory == home else "at or above the working directory"
            if off:
                self.switch_off(path, off)
            else:
                self.sent += self.whole(path, reason, bom=True)
