"""The end of a campaign, as a person can act on it."""

from regraft.cli.output import command, heading, say, show_next, table
from regraft.cli.views import ending
from regraft.config.project import Project
from regraft.gates.statistics import points
from regraft.search.campaign import Report, is_likely
from regraft.store.versions import short


def show_report(report: Report, project: Project) -> None:
    store, stop, best = project.store, report.stop, report.headline
    heading(f"Runs of {report.campaign}")
    table(
        ("run", "outcome", "candidate", "held-out cases", "trials"),
        (
            (
                one["run"],
                one["outcome"].replace("_", " "),
                short(one["candidate"] or ""),
                points(one["estimate"]["effect"]) if one["estimate"] else "",
                f"{one['trials']:,}",
            )
            for one in report.results
        ),
    )
    heading("Spend")
    say(f"  {report.spend.trials:,} trials; {report.spend.told()}")
    for warning in best["warnings"] if best else ():
        say(f"\n{warning}", "yellow")
    say(f"\nStopped ({stop.name}): {stop.reason}.", "bold")
    say(f"{stop.next_step}.")
    if not best or not best["candidate"]:
        return
    version = short(best["candidate"])
    since = ("--against", short(report.results[0]["baseline"]))
    show_next([("Read the change:", command("diff", version, *since, "--store", store))])
    if best["candidate"] == report.active:
        say(f"\n{version} is active. Evidence: {best['evidence']}.", "bold green")
        show_next(ending.after_promotion(version, store, project.source, project.target))
    elif stop.name == "awaiting_approval":
        show_next([ending.approval(version, store)])
    elif best["baseline"] == report.active and is_likely(best):
        say(f"\n{version} is {best['reason']}.", "bold")
        show_next([ending.acceptance(version, project)])
