"""Synthetic files in the layouts of the MediaEval memorability task."""

import numpy as np

SCENERY, PEOPLE = ["forest", "lake", "mountain"], ["woman", "child", "kitchen"]
HEADER = (
    "video,short-term_memorability,nb_short-term_annotations,long-term_memorability,nb_long-term_annotations"
)


def write_mediaeval_set(directory, numbers):
    """Write videos `numbers`. Short-term scores depend on C3D and the caption, long-term ones on HMP."""
    truth, captions = [HEADER], []
    for number in numbers:
        rng = np.random.default_rng(number)
        action, motion, people = rng.uniform(size=3)
        subject = rng.choice(PEOPLE if people > 0.5 else SCENERY)
        captions.append(f"video{number}.webm\ta-{subject}-in-the-{rng.choice(['sun', 'rain', 'dark'])}")
        short, long = 0.6 + 0.2 * action + 0.15 * (people > 0.5), 0.4 + 0.5 * motion
        truth.append(
            f"video{number}.webm,{short:.3f},{rng.integers(20, 40)},{long:.3f},{rng.integers(9, 20)}"
        )
        files = {
            f"C3D/video{number}.txt": "".join(f"{p:.8f} " for p in [action, *rng.uniform(size=100) / 50]),
            f"HMP/video{number}.txt": f"1:{rng.uniform() / 9:.6f} 6075:{motion:.6f} ",
        }
        for frame in (0, 56, 112):
            name = f"video{number}-{frame}.txt"
            files[f"LBP/{name}"] = " ".join(f"{p:.6f}" for p in rng.uniform(size=122 - frame // 56))
            files[f"InceptionV3/{name}"] = f"0:{rng.uniform():.6f} 999:{frame / 200} "
            files[f"ColorHistogram/{name}"] = "".join(f"0:{rng.integers(99)} 255:{c} \n" for c in (1, 2, 3))
        for name, text in files.items():
            (file := directory / "features" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
    (directory / "truth.csv").write_bytes(("\r\n".join(truth) + "\r\n").encode("utf-8-sig"))
    (directory / "captions.txt").write_text("\n".join(captions) + "\n")
    (directory / "ids.txt").write_text("".join(f"video{number}.webm\n" for number in numbers))
    return directory
