"""Jobs for libraries that are built on ONNX Runtime, written as their users would write them."""

import argparse
import subprocess
import tarfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Results = dict[str, NDArray[Any]]

ROOT = Path(__file__).parents[2]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = [
    "The ferry left the harbour shortly before dawn.",
    "He stood at the rail and watched the lights of the town sink behind the breakwater.",
    "The crossing took three hours in good weather.",
    "By the time they landed, the rain had stopped.",
    "The piano stood in the school, under a sheet.",
    "The children carried his bags up the hill.",
]


def download(repository: str, file: str) -> str:
    return str(import_module("huggingface_hub").hf_hub_download(repository, file))


def prepare(folder: Path) -> None:
    """Makes what the jobs read, so that none of them downloads or draws anything."""
    for file in (VOICE, f"{VOICE}.json"):
        link(download("rhasspy/piper-voices", file), folder / Path(file).name)
    link(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), folder / "kokoro.onnx")
    np.savez(folder / "voices.npz", heart=kokoro_voice(folder))
    tokenizer = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
    for file in ("onnx/model.onnx", "config.json", *tokenizer):
        link(download("Xenova/all-MiniLM-L6-v2", file), folder / "minilm" / Path(file).name)
    font = import_module("PIL.ImageFont").load_default(26)
    for page in range(4):
        image = import_module("PIL.Image").new("RGB", (1100, 420 + 90 * page), "white")
        text = "\n\n".join(SENTENCES[page:] + SENTENCES[: page + 1])
        import_module("PIL.ImageDraw").Draw(image).text((20, 20), text, "black", font)
        image.save(folder / f"page-{page}.png")
    audio = piper(folder)["audio"]
    at_16_khz = np.interp(np.arange(0, len(audio), 22_050 / 16_000), np.arange(len(audio)), audio)
    np.save(folder / "speech.npy", np.pad(at_16_khz, 48_000).astype(np.float32))


def kokoro_voice(folder: Path) -> NDArray[np.float32]:
    """One of the voices that Kokoro's makers publish in their package for JavaScript."""
    if not (archive := folder / "kokoro-js-1.2.1.tgz").exists():
        subprocess.run(["npm", "pack", "--silent", "kokoro-js@1.2.1"], cwd=folder, check=True)
    with tarfile.open(archive) as files:
        voice = files.extractfile("package/voices/af_heart.bin")
        return np.frombuffer(voice.read() if voice else b"", np.float32).reshape(-1, 1, 256)


def prepare_torch(folder: Path) -> None:
    classes, name = import_module("optimum.onnxruntime"), "distilbert/distilgpt2"
    if not (folder / "gpt2").exists():
        classes.ORTModelForCausalLM.from_pretrained(name, export=True).save_pretrained(
            folder / "gpt2"
        )
        import_module("transformers").AutoTokenizer.from_pretrained(name).save_pretrained(
            folder / "gpt2"
        )


def paragraphs(count: int) -> list[str]:
    """The first paragraphs of the manual."""
    pages = (page.read_text("utf-8") for page in sorted((ROOT / "docs").glob("*.md")))
    return "\n\n".join(pages).split("\n\n")[:count]


def link(target: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def fastembed(folder: Path) -> Results:
    name, model = "sentence-transformers/all-MiniLM-L6-v2", str(folder / "minilm")
    embedder = import_module("fastembed").TextEmbedding(name, specific_model_path=model)
    return {"embeddings": np.array(list(embedder.embed(paragraphs(256), batch_size=16)))}


def rapidocr(folder: Path) -> Results:
    engine = import_module("rapidocr").RapidOCR()
    pages = [engine(page) for page in sorted(folder.glob("page-*.png"))]
    return {
        key: np.concatenate([getattr(page, key) for page in pages]) for key in ("txts", "scores")
    }


def magika(folder: Path) -> Results:
    """Tells the types of this project's files."""
    files = sorted((ROOT / "crates").rglob("*.*"))[:500]
    results = import_module("magika").Magika().identify_paths(files)
    labels = [str(result.output.label) for result in results]
    return {"labels": np.array(labels), "scores": np.array([result.score for result in results])}


def faster_whisper(folder: Path) -> Results:
    """Finds the speech in ten clips of different lengths."""
    detect, speech = import_module("faster_whisper.vad"), np.load(folder / "speech.npy")
    clips = (np.tile(speech, count) for count in range(1, 11))
    spans = [span for clip in clips for span in detect.get_speech_timestamps(clip)]
    return {"spans": np.array([(span["start"], span["end"]) for span in spans])}


def piper(folder: Path) -> Results:
    """Speaks without the model's random noise, so that two runs can be compared."""
    library = import_module("piper")
    voice = library.PiperVoice.load(folder / Path(VOICE).name)
    chunks = voice.synthesize(
        " ".join(SENTENCES), library.SynthesisConfig(noise_scale=0, noise_w_scale=0)
    )
    return {"audio": np.concatenate([chunk.audio_float_array for chunk in chunks])}


def kokoro_onnx(folder: Path) -> Results:
    """Gives spectra, since the model turns rounding errors into shifts of the waveform's phase."""
    library = import_module("kokoro_onnx")
    speaker = library.Kokoro(str(folder / "kokoro.onnx"), str(folder / "voices.npz"))
    clips = [speaker.create(sentence, "heart", trim=False)[0] for sentence in SENTENCES[:3]]
    spectra = np.abs(np.fft.rfft(np.concatenate(clips).reshape(-1, 600) * np.hanning(600)))
    return {"lengths": np.array([len(clip) for clip in clips]), "spectra": spectra}


def silero_vad(folder: Path) -> Results:
    """Finds the speech in a recording of ten minutes, with one call for every 32 ms."""
    library, speech = import_module("silero_vad"), np.tile(np.load(folder / "speech.npy"), 20)
    model = library.load_silero_vad(onnx=True)
    spans = library.get_speech_timestamps(import_module("torch").from_numpy(speech), model)
    return {"spans": np.array([(span["start"], span["end"]) for span in spans])}


def optimum(folder: Path) -> Results:
    """Embeds paragraphs with one `ORTModel`, and continues sentences with another."""
    classes = import_module("optimum.onnxruntime")
    load_tokenizer = import_module("transformers").AutoTokenizer.from_pretrained
    encoder = classes.ORTModelForFeatureExtraction.from_pretrained(folder / "minilm")
    tokenize = load_tokenizer(folder / "minilm")
    batches = (tokenize(text, truncation=True, return_tensors="pt") for text in paragraphs(64))
    means = [encoder(**batch).last_hidden_state.mean(1).numpy() for batch in batches]
    decoder = classes.ORTModelForCausalLM.from_pretrained(folder / "gpt2")
    tokenize = load_tokenizer(folder / "gpt2")
    prompts = (tokenize(sentence, return_tensors="pt") for sentence in SENTENCES[:3])
    tokens = [decoder.generate(**prompt, max_new_tokens=64)[0].numpy() for prompt in prompts]
    return {"embeddings": np.concatenate(means), "tokens": np.concatenate(tokens)}


STEPS = {"prepare": prepare, "prepare-torch": prepare_torch}
JOBS: dict[str, Callable[[Path], Results]] = {
    job.__name__.replace("_", "-"): job
    for job in (
        fastembed,
        rapidocr,
        magika,
        faster_whisper,
        silero_vad,
        piper,
        kokoro_onnx,
        optimum,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=[*STEPS, *JOBS])
    parser.add_argument("folder", type=Path, help="of the jobs' inputs")
    parser.add_argument("--tunesmith", action="store_true")
    parser.add_argument("--results", type=Path)
    arguments = parser.parse_args()
    if arguments.tunesmith:
        import_module("tunesmith").replace_onnxruntime()
    if arguments.job in STEPS:
        STEPS[arguments.job](arguments.folder)
    elif (results := JOBS[arguments.job](arguments.folder)) and arguments.results:
        np.savez(arguments.results, allow_pickle=False, **results)
