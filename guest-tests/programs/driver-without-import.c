/* A Vulkan driver that is lavapipe without VK_EXT_external_memory_host, so it cannot import shared memory. */
#include <dlfcn.h>
#include <string.h>
#include <vulkan/vulkan.h>

static PFN_vkEnumerateDeviceExtensionProperties list_real_extensions;

static void *from_lavapipe(const char *name)
{
    return dlsym(dlopen("libvulkan_lvp.so", RTLD_NOW), name);
}

static VkResult list_extensions(VkPhysicalDevice device, const char *layer, uint32_t *count,
                                VkExtensionProperties *extensions)
{
    VkResult result = list_real_extensions(device, layer, count, extensions);
    for (uint32_t index = 0; extensions && index < *count; index++) {
        /* Another name in its place keeps the count that the caller has already been told. */
        if (strcmp(extensions[index].extensionName, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME) == 0)
            strcpy(extensions[index].extensionName, "VK_EXT_nothing");
    }
    return result;
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version)
{
    VkResult (*negotiate)(uint32_t *) = from_lavapipe(__func__);
    return negotiate(version);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name)
{
    PFN_vkGetInstanceProcAddr look_up = from_lavapipe(__func__);
    PFN_vkVoidFunction function = look_up(instance, name);
    if (!function || strcmp(name, "vkEnumerateDeviceExtensionProperties") != 0)
        return function;
    list_real_extensions = (PFN_vkEnumerateDeviceExtensionProperties)function;
    return (PFN_vkVoidFunction)list_extensions;
}
